import { useState } from "preact/hooks";
import { EMPTY_REPLY, type Reply, STREAM_OPTIONS, streamReply } from "../api/text.ts";
import { CopyButton } from "../components/icon-button.tsx";
import { ReplyStats } from "../components/reply-stats.tsx";
import { Waiting } from "../components/status.tsx";
import { TabLayout } from "../components/tab-layout.tsx";
import { useRequest } from "../hooks/use-request.ts";
import { SAMPLING_FIELDS, type TabSpec, useSettings } from "../hooks/use-settings.ts";

const COMPLETION: TabSpec = {
  id: "completion",
  title: "Begin a text, and see it go on",
  hint: "The model gets your words as they are, with no chat template around them.",
  placeholder: "Begin a text",
  examples: ["The lighthouse keeper opened the door and", "def fibonacci(n):"],
  kinds: ["text", "vision"],
  suggestions: ["HuggingFaceTB/SmolLM2-135M", "Qwen/Qwen2.5-Coder-0.5B", "openai-community/gpt2"],
  fields: [
    { name: "suffix", label: "Suffix", kind: "paragraph", placeholder: "What follows, to fill in the middle" },
    { name: "max_tokens", label: "Max tokens", kind: "number", min: 1, integer: true, initial: "128" },
    ...SAMPLING_FIELDS,
  ],
};

export function CompletionTab() {
  const settings = useSettings(COMPLETION);
  const request = useRequest();
  const [prompt, setPrompt] = useState("");
  const [shown, setShown] = useState<{ prompt: string; reply: Reply; suffix: string }>();
  const { model, ...fields } = settings.params;
  const call = { path: "/v1/completions", body: { model, prompt, ...fields, ...STREAM_OPTIONS } };

  const send = () =>
    request.start(async (client, signal, onStatus) => {
      const { suffix } = settings.texts;
      setShown({ prompt, reply: EMPTY_REPLY, suffix });
      for await (const reply of streamReply(client, call, signal, onStatus)) setShown({ prompt, reply, suffix });
    });
  const clear = () => setShown(undefined);

  const { running } = request;
  const composer = { label: "Prompt", text: prompt, onText: setPrompt, ready: prompt !== "", onSend: send };
  return (
    <TabLayout
      settings={settings}
      request={request}
      curl={{ calls: [call] }}
      isEmpty={!shown}
      onClear={clear}
      {...composer}
    >
      {shown && (
        <article class="reply" aria-label="The text">
          <pre class="continuation">
            {shown.prompt}
            <mark>{shown.reply.text}</mark>
            {shown.suffix}
          </pre>
          {running && shown.reply === EMPTY_REPLY && <Waiting {...running} />}
          <footer>
            <ReplyStats reply={shown.reply} ended={!running} />
            {!running && <CopyButton text={shown.prompt + shown.reply.text + shown.suffix} label="Copy the text" />}
          </footer>
        </article>
      )}
    </TabLayout>
  );
}
