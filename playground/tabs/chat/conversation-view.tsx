import { useMemo, useRef, useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import { CodeDialog } from "../../components/code-dialog.tsx";
import type { RequestState } from "../../hooks/use-request.ts";
import { ChatTurn, Streaming, type TurnActions } from "./chat-turn.tsx";
import { ToolResults } from "./tool-results.tsx";
import { callsOfTurn, groupBy, type Input, newestAfter, placeOf, type Turn } from "./turns.ts";
import type { Conversation } from "./use-conversation.ts";

export function ConversationView({ conversation, request }: { conversation: Conversation; request: RequestState }) {
  const { turns, path, statuses, show, send } = conversation;
  const [shownCalls, showCalls] = useState<ApiCall[]>();

  // The turns are drawn once and kept, so their buttons reach the latest settings through a ref.
  const actions = useRef({} as TurnActions).current;
  actions.showVersion = (turn) => show(newestAfter(turn, turns.items).id);
  actions.showCode = (depth) => showCalls(callsOfTurn(path, depth));
  actions.resend = (depth, edited) => {
    if (!request.check()) return false;
    const { message, results } = path[depth];
    void send(edited ?? ({ message, results } as Input), depth, { isExpendable: !edited });
    return true;
  };

  const isBusy = request.running !== undefined;
  const streamingId = turns.streaming?.id;
  // Preact skips a component whose element it has seen before, so a key press or a token costs the same at any length.
  const log = useMemo(
    () => <Log {...{ path, isBusy, streamingId, actions }} turns={turns.items} />,
    [path, isBusy, streamingId],
  );

  const last = path.at(-1);
  return (
    <Streaming.Provider value={{ turn: turns.streaming, statuses }}>
      {log}
      {last && !isBusy && (
        <ToolResults
          key={last.id}
          turn={last}
          onSend={(results) => send({ results }, path.length, { isExpendable: true })}
        />
      )}
      {shownCalls && <CodeDialog calls={shownCalls} onClose={() => showCalls(undefined)} />}
    </Streaming.Provider>
  );
}

interface LogProps {
  path: Turn[];
  /** All that are kept, among which are the other versions. */
  turns: Turn[];
  isBusy: boolean;
  streamingId: string | undefined;
  actions: TurnActions;
}

function Log({ path, turns, isBusy, streamingId, actions }: LogProps) {
  const versions = groupBy(turns, placeOf);
  return (
    <div class="conversation" role="log">
      {path.map((turn, depth) => (
        <ChatTurn
          key={depth}
          {...{ turn, depth, isBusy, actions }}
          versions={versions.get(placeOf(turn)) ?? []}
          isStreaming={turn.id === streamingId}
        />
      ))}
    </div>
  );
}
