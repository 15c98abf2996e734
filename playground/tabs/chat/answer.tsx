import type { ComponentChildren } from "preact";
import { hasBegun } from "../../api/text.ts";
import { CopyButton } from "../../components/icon-button.tsx";
import { CodeBlock, Markdown } from "../../components/markdown.tsx";
import { ModelName, ReplyStats } from "../../components/stats.tsx";
import { ErrorMessage, Waiting } from "../../components/status.tsx";
import type { Answer } from "./turns.ts";
import { READING_PICTURES } from "./use-conversation.ts";

const PICTURE_NOTE =
  "A model reads a picture in tiles before its first word, and on a CPU each takes seconds. A low picture detail, among the parameters, reads one tile.";

interface AnswerViewProps {
  answer: Answer;
  /** Whether another model's answer is beside it. */
  isCompared: boolean;
  /** Given while its turn is being answered. */
  progress?: { status: string; startedAt: number };
  /** The turn's buttons, if this is its only answer. */
  children?: ComponentChildren;
}

export function AnswerView({ answer: { params, reply, error }, isCompared, progress, children }: AnswerViewProps) {
  const isRunning = progress !== undefined && !reply.finishReason && !error;
  const isSlow = progress && READING_PICTURES.test(progress.status) && params.detail !== "low";
  return (
    <article class="reply" aria-label="The model" aria-busy={isRunning && hasBegun(reply)}>
      {isCompared && <ModelName model={params.model} />}
      {isRunning && !hasBegun(reply) && <Waiting {...progress} note={isSlow ? PICTURE_NOTE : undefined} />}
      {reply.reasoning && (
        <details class="reasoning" open={reply.text === ""}>
          <summary>Reasoning</summary>
          <Markdown text={reply.reasoning} />
        </details>
      )}
      {params.response_format && reply.text ? (
        <CodeBlock title="JSON" code={reply.text} />
      ) : (
        <Markdown text={reply.text} />
      )}
      {reply.toolCalls.map((call, index) => (
        <CodeBlock key={index} title={`Calls ${call.name}`} code={call.arguments} />
      ))}
      <ErrorMessage message={error} />
      <footer class="result-footer">
        <ReplyStats reply={reply} ended={!isRunning} />
        <div class="buttons">
          {!isRunning && reply.text && <CopyButton text={reply.text} label="Copy the answer" />}
          {children}
        </div>
      </footer>
    </article>
  );
}
