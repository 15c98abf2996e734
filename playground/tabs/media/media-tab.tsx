import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { ApiCall } from "../../api/call.ts";
import type { Params } from "../../api/fields.ts";
import type { MediaRequest } from "../../api/media.ts";
import { Composer } from "../../components/composer.tsx";
import { DownloadButton } from "../../components/icon-button.tsx";
import { ClearButton, ResultCard } from "../../components/result-card.tsx";
import { JobStats } from "../../components/stats.tsx";
import { Waiting } from "../../components/status.tsx";
import { TabLayout } from "../../components/tab-layout.tsx";
import { useObjectUrl } from "../../hooks/use-object-url.ts";
import { useRequest } from "../../hooks/use-request.ts";
import { type TabSpec, useSettings } from "../../hooks/use-settings.ts";
import { useCollection, useStorage } from "../../hooks/use-storage.ts";
import { newRecord, type Stored } from "../../storage/collection.ts";

export interface MediaSpec extends TabSpec {
  fileName: string;
  callOf(prompt: string, params: Params): ApiCall;
  /** Whether the reply to that call is the file itself. */
  repliesWithFile?: boolean;
  generate: MediaRequest;
  /** `isNew` holds for what this page has just made, and not for what it has found stored. */
  view(url: string, prompt: string, isNew: boolean): ComponentChildren;
}

interface Output extends Stored {
  prompt: string;
  params: Params;
  file: Blob;
  seconds: number;
}

/** The tab for images or speech: a prompt goes in, and files come out. */
export function MediaTab({ spec }: { spec: MediaSpec }) {
  const settings = useSettings(spec);
  const request = useRequest(settings);
  const outputs = useCollection<Output>(spec.id);
  const [prompt = "", setPrompt] = useStorage(`${spec.id}.prompt`);
  const [newId, setNewId] = useState<string>();
  const { params } = settings;

  const send = () =>
    request.start("reading the prompt", async (client, signal, onStatus) => {
      let startedAt = Date.now();
      for await (const file of spec.generate(client, spec.callOf(prompt, params), signal, onStatus)) {
        const record = newRecord();
        setNewId(record.id);
        outputs.add({ ...record, prompt, params, file, seconds: (record.createdAt - startedAt) / 1000 });
        startedAt = record.createdAt;
      }
    });
  function clear() {
    request.clear();
    void outputs.delete(outputs.items);
  }

  const draft = { text: prompt, onText: setPrompt };
  return (
    <TabLayout
      settings={settings}
      request={request}
      code={() => codeOf(spec, prompt, params)}
      actions={<ClearButton count={outputs.items.length} onClear={clear} />}
      composer={<Composer label="Prompt" placeholder={spec.placeholder} request={request} onSend={send} {...draft} />}
      isEmpty={outputs.isLoaded && outputs.items.length === 0 && !request.running}
      draft={draft}
    >
      {outputs.items.map((output) => (
        <OutputCard
          key={output.id}
          spec={spec}
          output={output}
          isNew={output.id === newId}
          onDelete={() => outputs.delete([output])}
        />
      ))}
      {request.running && <Waiting {...request.running} />}
    </TabLayout>
  );
}

interface OutputCardProps {
  spec: MediaSpec;
  output: Output;
  isNew: boolean;
  onDelete(): void;
}

function OutputCard({ spec, output: { prompt, params, file, seconds }, isNew, onDelete }: OutputCardProps) {
  return (
    <ResultCard
      caption={prompt}
      details={<JobStats model={params.model} seconds={seconds} />}
      buttons={<DownloadButton file={file} name={spec.fileName} />}
      code={codeOf(spec, prompt, params)}
      onDelete={onDelete}
    >
      {spec.view(useObjectUrl(file), prompt, isNew)}
    </ResultCard>
  );
}

function codeOf(spec: MediaSpec, prompt: string, params: Params) {
  return { calls: [spec.callOf(prompt, params)], output: spec.repliesWithFile ? spec.fileName : undefined };
}
