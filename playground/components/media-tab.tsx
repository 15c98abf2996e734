import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { ApiCall } from "../api/call.ts";
import type { MediaRequest } from "../api/media.ts";
import { useRequest } from "../hooks/use-request.ts";
import { type Settings, type TabSpec, useSettings } from "../hooks/use-settings.ts";
import { Icon } from "./icon.tsx";
import { Waiting } from "./status.tsx";
import { TabLayout } from "./tab-layout.tsx";

export interface MediaSpec extends TabSpec {
  fileName: string;
  callOf(prompt: string, params: Settings["params"]): ApiCall;
  /** Added to the body so that the page hears of progress. The curl command leaves it out, and gets the plain reply. */
  streamOptions?: object;
  /** Whether that plain reply is the file itself. */
  repliesWithFile?: boolean;
  generate: MediaRequest;
  view(url: string, prompt: string): ComponentChildren;
}

/** The tab for images, speech or video: a prompt goes in, and files come out. */
export function MediaTab({ spec }: { spec: MediaSpec }) {
  const settings = useSettings(spec);
  const request = useRequest();
  const [prompt, setPrompt] = useState("");
  const [outputs, setOutputs] = useState<{ prompt: string; url: string; seconds: number }[]>([]);
  const call = spec.callOf(prompt, settings.params);

  const send = () =>
    request.start(async (client, signal, onStatus) => {
      const startedAt = performance.now();
      const body = { ...call.body, ...spec.streamOptions };
      const files = await spec.generate(client, { ...call, body }, signal, onStatus);
      const seconds = (performance.now() - startedAt) / 1000;
      const added = files.map((file) => ({ prompt, url: URL.createObjectURL(file), seconds }));
      setOutputs((earlier) => [...earlier, ...added]);
    });
  function clear() {
    for (const { url } of outputs) URL.revokeObjectURL(url);
    setOutputs([]);
  }

  const composer = { label: "Prompt", text: prompt, onText: setPrompt, ready: prompt.trim() !== "", onSend: send };
  const curl = { calls: [call], output: spec.repliesWithFile ? spec.fileName : undefined };
  const isEmpty = outputs.length === 0 && !request.running;
  return (
    <TabLayout settings={settings} request={request} curl={curl} isEmpty={isEmpty} onClear={clear} {...composer}>
      {outputs.map(({ prompt, url, seconds }) => (
        <figure key={url} class="output">
          {spec.view(url, prompt)}
          <figcaption>
            <p>{prompt}</p>
            <span class="stat">{seconds.toFixed(1)} s</span>
            <a class="button quiet" href={url} download={spec.fileName} aria-label="Download" title="Download">
              <Icon name="save" />
            </a>
          </figcaption>
        </figure>
      ))}
      {request.running && <Waiting {...request.running} />}
    </TabLayout>
  );
}
