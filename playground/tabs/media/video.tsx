import { DIFFUSION_FIELDS } from "../../api/fields.ts";
import { Composer } from "../../components/composer.tsx";
import { DownloadButton } from "../../components/icon-button.tsx";
import { ClearButton, ResultCard } from "../../components/result-card.tsx";
import { JobStats } from "../../components/stats.tsx";
import { ErrorMessage, Waiting } from "../../components/status.tsx";
import { TabLayout } from "../../components/tab-layout.tsx";
import { useObjectUrl } from "../../hooks/use-object-url.ts";
import { useRequest } from "../../hooks/use-request.ts";
import { type TabSpec, useSettings } from "../../hooks/use-settings.ts";
import { useStorage } from "../../hooks/use-storage.ts";
import { type Clip, useClipProgress, useClips, videoCall } from "./use-clips.ts";

const VIDEO: TabSpec = {
  id: "video",
  title: "Describe a scene",
  hint: "A clip takes minutes on a GPU. It goes on if you leave this page, and is here when you come back.",
  placeholder: "Describe a scene, and what moves in it",
  examples: ["A candle flame sways in a dark room", "Waves roll onto a black beach"],
  kinds: ["video"],
  suggestions: ["Wan-AI/Wan2.1-T2V-1.3B-Diffusers"],
  fields: [...DIFFUSION_FIELDS, { name: "seconds", label: "Seconds", kind: "number", min: 0 }],
};

export function VideoTab() {
  const settings = useSettings(VIDEO);
  const request = useRequest(settings);
  const { clips, create, remove } = useClips(request);
  const [prompt = "", setPrompt] = useStorage("video.prompt");

  const send = () => create(prompt, settings.params);
  const draft = { text: prompt, onText: setPrompt };
  return (
    <TabLayout
      settings={settings}
      request={request}
      code={() => ({ calls: [videoCall(prompt, settings.params)] })}
      actions={<ClearButton count={clips.items.length} onClear={() => remove(clips.items)} />}
      composer={<Composer label="Prompt" placeholder={VIDEO.placeholder} request={request} onSend={send} {...draft} />}
      isEmpty={clips.isLoaded && clips.items.length === 0 && !request.running}
      draft={draft}
    >
      {clips.items.map((clip) => (
        <ResultCard
          key={clip.id}
          caption={clip.prompt}
          details={<JobStats model={clip.params.model} seconds={clip.seconds} />}
          buttons={clip.file && <DownloadButton file={clip.file} name="video.mp4" />}
          code={{ calls: [videoCall(clip.prompt, clip.params)] }}
          isUnfinished={!clip.file}
          onDelete={() => remove([clip])}
        >
          {clip.file ? (
            <Player file={clip.file} label={clip.prompt} />
          ) : (
            <Progress clip={clip} onDone={(done) => clips.update(done)} />
          )}
        </ResultCard>
      ))}
      {request.running && <Waiting {...request.running} />}
    </TabLayout>
  );
}

function Player({ file, label }: { file: Blob; label: string }) {
  return <video src={useObjectUrl(file)} aria-label={label} controls loop muted playsInline />;
}

function Progress({ clip, onDone }: { clip: Clip; onDone(clip: Clip): void }) {
  const { status, error } = useClipProgress(clip, onDone);
  return error ? <ErrorMessage message={error} /> : <Waiting status={status} startedAt={clip.createdAt} />;
}
