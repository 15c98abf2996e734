import { useMemo, useRef, useState } from "preact/hooks";
import type { Params } from "../../api/fields.ts";
import { newId } from "../../api/id.ts";
import { EMPTY_REPLY, hasBegun, streamReply } from "../../api/text.ts";
import { type RequestState, statusOf } from "../../hooks/use-request.ts";
import { useCollection, useStorage } from "../../hooks/use-storage.ts";
import { newRecord } from "../../storage/collection.ts";
import { type Answer, chatCall, type Input, pathTo, type Turn } from "./turns.ts";

export const READING_PICTURES = /^reading .*picture/;

/** `columns` holds each model's parameters: two where they answer side by side. */
export function useConversation(columns: Params[], request: RequestState) {
  const turns = useCollection<Turn>("chat");
  // Each of the browser's tabs shows a branch of its own.
  const [lastId, show] = useStorage("chat.last-turn");
  const shownId = useRef(lastId);
  shownId.current = lastId;
  const path = useMemo(() => pathTo(lastId, turns.items), [lastId, turns.items]);
  const [statuses, setStatuses] = useState<string[]>([]);

  /**
   * Adds a turn after the first `kept` of those shown. If no model answers, and the input `isExpendable`,
   * the turn is taken back, and this gives false.
   */
  async function send(input: Input, kept: number, { isExpendable }: { isExpendable: boolean }): Promise<boolean> {
    const history = path.slice(0, kept);
    const parent = history.at(-1);
    const record = newRecord();
    let turn: Turn = {
      ...record,
      ...input,
      // A turn sorts after its parent, even if the clock is set back.
      createdAt: Math.max(record.createdAt, (parent?.createdAt ?? 0) + 1),
      conversationId: path[0]?.conversationId ?? newId(),
      parentId: parent?.id,
      answers: blankAnswers(columns, input, parent),
    };
    function change(column: number, fields: Partial<Answer>) {
      turn = { ...turn, answers: turn.answers.with(column, { ...(turn.answers[column] as Answer), ...fields }) };
      turns.stream(turn);
    }

    let isKept = false;
    const activity = activityOf(input);
    await request.start(activity, async (client, signal) => {
      turns.add(turn);
      turns.stream(turn);
      show(turn.id);
      setStatuses(turn.answers.map(() => activity));

      const errors: Error[] = [];
      async function answer({ params }: Answer, column: number) {
        const onStatus = (text: string) => setStatuses((others) => others.with(column, statusOf(text, activity)));
        try {
          const replies = streamReply(client, chatCall(params, history, input, column), signal, onStatus);
          for await (const reply of replies) change(column, { reply });
        } catch (error) {
          errors.push(error as Error);
          if (turn.answers.length > 1 && !signal.aborted) change(column, { error: (error as Error).message });
        }
      }
      await Promise.all(turn.answers.map((each, column) => each && answer(each, column)));

      const isAnswered = turn.answers.some((each) => each && hasBegun(each.reply));
      isKept = isAnswered || !isExpendable;
      if (isKept) turns.update(turn);
      else takeBack(turn);
      if (errors.length > 0 && (!isAnswered || turn.answers.length === 1)) throw errors[0];
    });
    return isKept;
  }

  /** Shows again what was shown before the turn, unless the user has gone elsewhere. */
  function takeBack(turn: Turn) {
    void turns.delete([turn]);
    if (shownId.current === turn.id) show(lastId ?? "");
  }

  return { turns, path, statuses, show, send };
}

export type Conversation = ReturnType<typeof useConversation>;

/** Results go to the models that made the calls, whichever are chosen now. */
function blankAnswers(columns: Params[], { results }: Input, parent: Turn | undefined): Turn["answers"] {
  if (!results || !parent) return columns.map((params) => ({ params, reply: EMPTY_REPLY }));
  return parent.answers.map((caller, column) => {
    if (!caller || results[column].length === 0) return null;
    return { params: { ...columns[0], model: caller.params.model }, reply: EMPTY_REPLY };
  });
}

function activityOf({ message }: Input): string {
  const pictures = message?.imageUrls.length ?? 0;
  if (pictures === 0) return "reading the conversation";
  return pictures === 1 ? "reading the picture" : `reading ${pictures} pictures`;
}
