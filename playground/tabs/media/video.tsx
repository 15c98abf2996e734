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
import { type ClipWatch, useClipProgress, useClips, videoCall } from "./use-clips.ts";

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
  const { clips, others, searchError, create, remove, forget } = useClips(request);
  const [prompt = "", setPrompt] = useStorage("video.prompt");

  const shown = [...others, ...clips.items];
  const own = clips.items.filter(({ isAdopted }) => !isAdopted);
  const send = () => create(prompt, settings.params);
  const draft = { text: prompt, onText: setPrompt };
  return (
    <TabLayout
      settings={settings}
      request={request}
      code={() => ({ calls: [videoCall(prompt, settings.params)] })}
      actions={<ClearButton count={own.length} onClear={() => remove(own)} />}
      composer={<Composer label="Prompt" placeholder={VIDEO.placeholder} request={request} onSend={send} {...draft} />}
      isEmpty={clips.isLoaded && shown.length === 0 && !searchError && !request.running}
      draft={draft}
    >
      {shown.map((clip) => (
        <ResultCard
          key={clip.id}
          caption={clip.prompt}
          details={<JobStats model={clip.params.model} seconds={clip.seconds} />}
          buttons={clip.file && <DownloadButton file={clip.file} name="video.mp4" />}
          code={{ calls: [videoCall(clip.prompt, clip.params)] }}
          isUnfinished={!clip.file}
          warning={clip.isAdopted ? "It may be someone else's, who will lose it." : undefined}
          onDelete={() => remove([clip])}
        >
          {others.includes(clip) && <p class="hint">Begun by another client. Yours will wait for it.</p>}
          {clip.file ? (
            <Player file={clip.file} label={clip.prompt} />
          ) : (
            <Progress
              clip={clip}
              wantsFile={!others.includes(clip)}
              onDone={(done) => {
                forget(done);
                if (done.file) clips.update(done);
              }}
            />
          )}
        </ResultCard>
      ))}
      <ErrorMessage message={searchError} />
      {request.running && <Waiting {...request.running} />}
    </TabLayout>
  );
}

function Player({ file, label }: { file: Blob; label: string }) {
  return <video src={useObjectUrl(file)} aria-label={label} controls loop muted playsInline />;
}

function Progress(watch: ClipWatch) {
  const { status, error } = useClipProgress(watch);
  return error ? <ErrorMessage message={error} /> : <Waiting status={status} startedAt={watch.clip.createdAt} />;
}
