import { type ComponentChildren, createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { onEnter } from "../../components/composer.tsx";
import { IconButton } from "../../components/icon-button.tsx";
import { CodeBlock } from "../../components/markdown.tsx";
import { THIS_TAB_ONLY, useStorage } from "../../hooks/use-storage.ts";
import { AnswerView } from "./answer.tsx";
import type { Input, Turn, UserMessage } from "./turns.ts";

/** What a turn's buttons do. `depth` is the turn's place in the conversation. */
export interface TurnActions {
  /** Gives false if the request cannot start. */
  resend(depth: number, edited?: Input): boolean;
  showVersion(turn: Turn): void;
  showCode(depth: number): void;
}

/** The turn that is being answered. Only that turn reads this, so a token redraws no other. */
export const Streaming = createContext<{ turn?: Turn; statuses: string[] }>({ statuses: [] });

interface ChatTurnProps {
  turn: Turn;
  depth: number;
  /** The turn itself, and those that editing or retrying has put in its place. */
  versions: Turn[];
  isStreaming: boolean;
  /** Whether any turn is being answered. */
  isBusy: boolean;
  actions: TurnActions;
}

export function ChatTurn({ turn, depth, versions, isStreaming, isBusy, actions }: ChatTurnProps) {
  const [editedId, setEditedId] = useState<string>();
  const inputButtons = useRef<HTMLDivElement>(null);
  const { message, results, answers } = turn;
  function stopEditing() {
    setEditedId(undefined);
    inputButtons.current?.querySelector<HTMLElement>(":scope > :last-child")?.focus();
  }
  function sendEdit(text: string): boolean {
    const isSent = actions.resend(depth, { message: { text, imageUrls: message?.imageUrls ?? [] } });
    if (isSent) setEditedId(undefined);
    return isSent;
  }

  const answerButtons = (
    <>
      <IconButton icon="code" label="Show its request as code" onClick={() => actions.showCode(depth)} />
      <IconButton icon="refresh" label="Answer again" disabled={isBusy} onClick={() => actions.resend(depth)} />
    </>
  );
  return (
    <div class={answers.length > 1 ? "turn compared" : "turn"}>
      {message && editedId !== turn.id && <Message {...message} />}
      {message && editedId === turn.id && (
        <Editor turnId={turn.id} initial={message.text} onSend={sendEdit} onCancel={stopEditing} />
      )}
      {results?.flat().map((result, index) => (
        <CodeBlock key={index} title="The tool's result" code={result} />
      ))}
      <div class="input-buttons" ref={inputButtons}>
        {versions.length > 1 && (
          <Versions turn={turn} versions={versions} isBusy={isBusy} onShow={actions.showVersion} />
        )}
        {message && (
          <IconButton icon="edit" label="Edit the message" disabled={isBusy} onClick={() => setEditedId(turn.id)} />
        )}
      </div>
      {isStreaming ? <StreamingAnswers /> : <Answers turn={turn}>{answerButtons}</Answers>}
    </div>
  );
}

function Message({ text, imageUrls }: UserMessage) {
  return (
    <article class="user-message" aria-label="You">
      {imageUrls.map((url, index) => (
        <img key={index} src={url} alt={`Attachment ${index + 1}`} />
      ))}
      {text && <p dir="auto">{text}</p>}
    </article>
  );
}

interface EditorProps {
  turnId: string;
  initial: string;
  /** Gives false if it cannot be sent now. */
  onSend(text: string): boolean;
  onCancel(): void;
}

/** An edit that is left unsent is there again when the editor is next opened. */
function Editor({ turnId, initial, onSend, onCancel }: EditorProps) {
  const [text = initial, setText] = useStorage(`chat.edit.${turnId}`, THIS_TAB_ONLY);
  const field = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  // The results follow their end as they grow, which can take the editor out of view.
  useEffect(() => void field.current?.scrollIntoView({ block: "nearest" }), []);
  function send() {
    if (text.trim() !== "" && onSend(text)) setText(initial);
  }
  return (
    <div class="composer">
      <textarea
        ref={field}
        dir="auto"
        aria-label="Edited message"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={onEnter(send)}
      />
      <div class="composer-row">
        <span class="shortcuts">The earlier version is kept</span>
        <button type="button" class="button" onClick={onCancel}>
          Cancel
        </button>
        <button type="button" class="button primary" onClick={send}>
          Send the edit
        </button>
      </div>
    </div>
  );
}

function Versions(props: Pick<ChatTurnProps, "turn" | "versions" | "isBusy"> & { onShow(turn: Turn): void }) {
  const { turn, versions, isBusy, onShow } = props;
  const place = versions.indexOf(turn);
  const [previous, next] = [versions[place - 1], versions[place + 1]];
  return (
    <>
      <IconButton
        icon="previous"
        label="Previous version"
        disabled={isBusy || !previous}
        onClick={() => onShow(previous)}
      />
      <span class="stat">
        {place + 1} of {versions.length}
      </span>
      <IconButton icon="next" label="Next version" disabled={isBusy || !next} onClick={() => onShow(next)} />
    </>
  );
}

function StreamingAnswers() {
  const { turn, statuses } = useContext(Streaming);
  return turn && <Answers turn={turn} statuses={statuses} />;
}

function Answers({ turn, statuses, children }: { turn: Turn; statuses?: string[]; children?: ComponentChildren }) {
  const isCompared = turn.answers.length > 1;
  return (
    <>
      <div class="answers">
        {turn.answers.map((answer, column) => {
          if (!answer) return <div key={column} />;
          const progress = statuses && { status: statuses[column], startedAt: turn.createdAt };
          return (
            <AnswerView key={column} answer={answer} isCompared={isCompared} progress={progress}>
              {!isCompared && children}
            </AnswerView>
          );
        })}
      </div>
      {isCompared && <div class="buttons">{children}</div>}
    </>
  );
}
