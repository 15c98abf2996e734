import { EMPTY_REPLY } from "../../api/text.ts";
import { CopyButton, IconButton } from "../../components/icon-button.tsx";
import { Markdown } from "../../components/markdown.tsx";
import { ReplyStats } from "../../components/reply-stats.tsx";
import { Waiting } from "../../components/status.tsx";
import type { Running } from "../../hooks/use-request.ts";
import type { Turn } from "./use-conversation.ts";

/** Only the last turn is given `running` and `onRetry`. */
export function ChatTurn({ message, reply, running, onRetry }: Turn & { running?: Running; onRetry?(): void }) {
  return (
    <>
      <article class="user-message" aria-label="You">
        {message.imageUrls.map((url, index) => (
          <img key={index} src={url} alt={`Attachment ${index + 1}`} />
        ))}
        {message.text && <p>{message.text}</p>}
      </article>
      <article class="reply" aria-label="The model" aria-busy={running !== undefined}>
        {running && reply === EMPTY_REPLY && <Waiting {...running} />}
        {reply.reasoning && (
          <details class="reasoning" open={reply.text === ""}>
            <summary>Reasoning</summary>
            <Markdown text={reply.reasoning} />
          </details>
        )}
        <Markdown text={reply.text} />
        <footer>
          <ReplyStats reply={reply} ended={!running} />
          {!running && <CopyButton text={reply.text} label="Copy the answer" />}
          {!running && onRetry && <IconButton icon="refresh" label="Answer again" onClick={onRetry} />}
        </footer>
      </article>
    </>
  );
}
