import type { ApiCall } from "../api/call.ts";
import { MAX_TOKENS, type Params, SAMPLING_FIELDS } from "../api/fields.ts";
import { EMPTY_REPLY, hasBegun, type Reply, streamReply } from "../api/text.ts";
import { Composer } from "../components/composer.tsx";
import { CopyButton } from "../components/icon-button.tsx";
import { ClearButton, ResultCard } from "../components/result-card.tsx";
import { ReplyStats } from "../components/stats.tsx";
import { Waiting } from "../components/status.tsx";
import { TabLayout } from "../components/tab-layout.tsx";
import { type Running, useRequest } from "../hooks/use-request.ts";
import { type TabSpec, useSettings } from "../hooks/use-settings.ts";
import { useCollection, useStorage } from "../hooks/use-storage.ts";
import { newRecord, type Stored } from "../storage/collection.ts";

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
    { ...MAX_TOKENS, initial: "128" },
    ...SAMPLING_FIELDS,
  ],
};

interface Completion extends Stored {
  prompt: string;
  params: Params;
  reply: Reply;
}

export function CompletionTab() {
  const settings = useSettings(COMPLETION);
  const request = useRequest(settings);
  const completions = useCollection<Completion>("completion");
  const [prompt = "", setPrompt] = useStorage("completion.prompt");
  const { params } = settings;

  const send = () =>
    request.start("reading the text", async (client, signal, onStatus) => {
      let completion = { ...newRecord(), prompt, params, reply: EMPTY_REPLY };
      completions.add(completion);
      completions.stream(completion);
      try {
        for await (const reply of streamReply(client, callOf(prompt, params), signal, onStatus)) {
          completion = { ...completion, reply };
          completions.stream(completion);
        }
      } finally {
        if (hasBegun(completion.reply)) completions.update(completion);
        else void completions.delete([completion]);
      }
    });
  function remove(unwanted: Completion[]) {
    if (unwanted.some(({ id }) => id === completions.streaming?.id)) request.stop();
    void completions.delete(unwanted);
  }

  const { items, streaming, isLoaded } = completions;
  const draft = { text: prompt, onText: setPrompt };
  const composer = { label: "Prompt", placeholder: COMPLETION.placeholder, ready: prompt !== "", ...draft };
  return (
    <TabLayout
      settings={settings}
      request={request}
      code={() => ({ calls: [callOf(prompt, params)] })}
      actions={<ClearButton count={items.length} onClear={() => remove(items)} />}
      composer={<Composer request={request} onSend={send} {...composer} />}
      isEmpty={isLoaded && items.length === 0}
      draft={draft}
    >
      {items.map((item) => (
        <CompletionCard
          key={item.id}
          {...(item.id === streaming?.id ? { ...streaming, running: request.running } : item)}
          onDelete={() => remove([item])}
        />
      ))}
    </TabLayout>
  );
}

function CompletionCard(props: Completion & { running?: Running; onDelete(): void }) {
  const { prompt, params, reply, running, onDelete } = props;
  const suffix = String(params.suffix ?? "");
  return (
    <ResultCard
      details={<ReplyStats model={params.model} reply={reply} ended={!running} />}
      buttons={!running && <CopyButton text={prompt + reply.text + suffix} label="Copy the text" />}
      code={{ calls: [callOf(prompt, params)] }}
      onDelete={onDelete}
    >
      <pre class="continuation" dir="auto">
        {prompt}
        <mark>{reply.text}</mark>
        {suffix}
      </pre>
      {running && !hasBegun(reply) && <Waiting {...running} />}
    </ResultCard>
  );
}

function callOf(prompt: string, { model, ...fields }: Params): ApiCall {
  return { path: "/v1/completions", body: { model, prompt, ...fields } };
}
