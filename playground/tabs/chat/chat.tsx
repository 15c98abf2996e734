import { useState } from "preact/hooks";
import { imageUrl } from "../../api/image-url.ts";
import { TabLayout } from "../../components/tab-layout.tsx";
import { useRequest } from "../../hooks/use-request.ts";
import { SAMPLING_FIELDS, type TabSpec, useSettings } from "../../hooks/use-settings.ts";
import { Attachments } from "./attachments.tsx";
import { ChatTurn } from "./chat-turn.tsx";
import { chatCall, type UserMessage, useConversation } from "./use-conversation.ts";

const CHAT: TabSpec = {
  id: "chat",
  title: "Name a model, and ask it something",
  hint: "Pick one above, or type its name on the Hugging Face Hub. The first message fetches it.",
  placeholder: "Write a message, or paste a picture",
  examples: ["Why is the sky blue?", "Write a Python function that reverses a string", "List three uses of a GPU"],
  kinds: ["text", "vision"],
  suggestions: [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Qwen/Qwen2.5-0.5B-Instruct",
    "Qwen/Qwen3-1.7B",
    "HuggingFaceTB/SmolVLM-256M-Instruct",
  ],
  fields: [
    { name: "system", label: "System message", kind: "paragraph", placeholder: "How the model should behave" },
    { name: "max_tokens", label: "Max tokens", kind: "number", min: 1, integer: true },
    ...SAMPLING_FIELDS,
  ],
};

const BLANK: UserMessage = { text: "", imageUrls: [] };

export function ChatTab() {
  const settings = useSettings(CHAT);
  const request = useRequest();
  const { turns, send, clear } = useConversation(settings, request);
  const [draft, setDraft] = useState(BLANK);
  const last = turns.at(-1);
  const ready = draft.text.trim() !== "" || draft.imageUrls.length > 0;

  async function onSend() {
    setDraft(BLANK);
    if (await send(draft)) return;
    // A message that got no reply returns to the composer, in front of whatever has been typed since.
    setDraft(({ text, imageUrls }) => ({
      text: text ? `${draft.text}\n${text}` : draft.text,
      imageUrls: [...draft.imageUrls, ...imageUrls],
    }));
  }
  async function onFiles(files: File[]) {
    request.setError(undefined);
    for (const file of files) {
      const url = await imageUrl(file).catch((error: Error) => request.setError(error.message));
      if (url) setDraft((typed) => ({ ...typed, imageUrls: [...typed.imageUrls, url] }));
    }
  }
  const onText = (text: string) => setDraft({ ...draft, text });
  const onRemove = (index: number) => setDraft({ ...draft, imageUrls: draft.imageUrls.toSpliced(index, 1) });

  // With nothing typed, the curl command is the last request that was sent.
  const { params } = settings;
  const call = last && !ready ? chatCall(params, turns.slice(0, -1), last.message) : chatCall(params, turns, draft);
  const attachments = <Attachments imageUrls={draft.imageUrls} onFiles={onFiles} onRemove={onRemove} />;
  const composer = { label: "Message", text: draft.text, onText, ready, onSend, onFiles, attachments };
  return (
    <TabLayout
      settings={settings}
      request={request}
      curl={{ calls: [call] }}
      isEmpty={!last}
      onClear={clear}
      {...composer}
    >
      <div class="conversation" role="log">
        {turns.map((turn, index) => {
          const latest = { running: request.running, onRetry: () => send(turn.message, index) };
          return <ChatTurn key={index} {...turn} {...(turn === last && latest)} />;
        })}
      </div>
    </TabLayout>
  );
}
