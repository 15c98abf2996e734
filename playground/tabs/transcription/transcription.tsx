import { LIMITS } from "../../../layers/core/limits.ts";
import type { ApiCall } from "../../api/call.ts";
import type { Params } from "../../api/fields.ts";
import { streamTranscript } from "../../api/media.ts";
import { FileDrop, useFileChooser } from "../../components/file-drop.tsx";
import { Icon } from "../../components/icon.tsx";
import { CopyButton, DownloadButton, IconButton, useSingleClick } from "../../components/icon-button.tsx";
import { ClearButton, ResultCard } from "../../components/result-card.tsx";
import { JobStats } from "../../components/stats.tsx";
import { Waiting } from "../../components/status.tsx";
import { TabLayout } from "../../components/tab-layout.tsx";
import { useObjectUrl } from "../../hooks/use-object-url.ts";
import { type RequestState, type Running, useRequest } from "../../hooks/use-request.ts";
import { type TabSpec, useSettings } from "../../hooks/use-settings.ts";
import { useCollection } from "../../hooks/use-storage.ts";
import { newRecord, type Stored } from "../../storage/collection.ts";
import { useRecorder } from "./use-recorder.ts";

const TRANSCRIPTION: TabSpec = {
  id: "transcription",
  title: "Speak, or drop a recording",
  hint: "Whisper writes down what is said in an audio or video file, or translates it into English.",
  placeholder: "Or drop a file anywhere",
  examples: [],
  kinds: ["transcription"],
  suggestions: ["openai/whisper-base", "openai/whisper-small"],
  fields: [
    { name: "task", label: "Task", kind: "select", options: { "": "Transcribe", translate: "Translate into English" } },
    { name: "language", label: "Language", kind: "line", placeholder: "Detected, or such as de" },
    { name: "prompt", label: "Spellings", kind: "paragraph", placeholder: "Names and a style to follow" },
  ],
};

/** The audio is kept apart, so that it is stored once, however often its text grows. */
interface Audio extends Stored {
  file: File;
}

/** It has its audio's id. */
interface Transcript extends Stored {
  params: Params;
  text: string;
  /** Absent unless it reached the audio's end. */
  seconds?: number;
}

export function TranscriptionTab() {
  const settings = useSettings(TRANSCRIPTION);
  const request = useRequest(settings);
  const audios = useCollection<Audio>("audio");
  const transcripts = useCollection<Transcript>("transcription");
  const { params } = settings;

  const transcribe = (queue: Audio[]) =>
    request.start("uploading and listening", async (client, signal, onStatus) => {
      for (const { id, file } of queue) {
        if (!audios.get(id)) continue;
        let transcript: Transcript = { id, createdAt: Date.now(), params, text: "" };
        transcripts.add(transcript);
        transcripts.stream(transcript);
        try {
          for await (const text of streamTranscript(client, callOf(file, params), signal, onStatus)) {
            transcript = { ...transcript, text };
            transcripts.stream(transcript);
          }
          transcript = { ...transcript, seconds: (Date.now() - transcript.createdAt) / 1000 };
        } finally {
          transcripts.update(transcript);
        }
      }
    });

  function keep(file: File): Audio {
    const audio = { ...newRecord(), file };
    audios.add(audio);
    return audio;
  }
  /** Transcribes the files that are within the limit, and names the others. */
  function submit(files: File[], audioOf: (file: File) => Audio) {
    const fitting = files.filter(fits).map(audioOf);
    if (fitting.length > 0) void transcribe(fitting);
    const names = files.filter((file) => !fits(file)).map(({ name }) => name);
    const limit = `${LIMITS.audioBytes / 2 ** 20} MiB`;
    if (names.length > 0)
      request.fail(new Error(`Over ${limit}, so not transcribed: ${names.join(", ")}. Compress or split the file.`));
  }
  /** There is no other copy, so it is kept whatever its size. */
  function onRecording(file: File) {
    const audio = keep(file);
    submit([file], () => audio);
  }
  /** A text that is there stays, so that it can be compared with the next. */
  function again(audio: Audio) {
    submit([audio.file], transcripts.get(audio.id)?.text ? keep : () => audio);
  }
  function remove(unwanted: Audio[]) {
    if (unwanted.some(({ id }) => id === transcripts.streaming?.id)) request.stop();
    request.dismiss();
    void audios.delete(unwanted);
    void transcripts.delete(unwanted);
  }

  const { items, isLoaded } = audios;
  return (
    <TabLayout
      settings={settings}
      request={request}
      code={() => ({ calls: [callOf(items.at(-1)?.file ?? new File([], "talk.mp3"), params)] })}
      actions={<ClearButton count={items.length} onClear={() => remove(items)} />}
      composer={<Sources request={request} onFiles={(files) => submit(files, keep)} onRecording={onRecording} />}
      isEmpty={isLoaded && items.length === 0}
    >
      {items.map((audio) => (
        <TranscriptCard
          key={audio.id}
          file={audio.file}
          transcript={transcripts.get(audio.id)}
          running={audio.id === transcripts.streaming?.id ? request.running : undefined}
          onAgain={request.running ? undefined : () => again(audio)}
          onDelete={() => remove([audio])}
        />
      ))}
    </TabLayout>
  );
}

const fits = ({ size }: File) => size <= LIMITS.audioBytes;

interface SourcesProps {
  request: RequestState;
  onFiles(files: File[]): void;
  onRecording(file: File): void;
}

/** In place of a composer: the microphone and the file chooser. */
function Sources({ request, onFiles, onRecording }: SourcesProps) {
  const recorder = useRecorder(onRecording);
  const { input, choose } = useFileChooser("audio/*,video/*", onFiles);
  const isRecording = recorder.startedAt !== undefined;
  const onClick = useSingleClick(() => {
    if (isRecording) return recorder.stop();
    if (request.running) return request.stop();
    request.dismiss();
    recorder.start().catch(request.fail);
  });
  const idleLabel = request.running ? "Stop" : "Record";
  return (
    <div class="composer sources">
      {recorder.startedAt !== undefined && <Waiting status="recording" startedAt={recorder.startedAt} />}
      <div class="composer-row">
        {input}
        <button type="button" class="button" onClick={choose}>
          <Icon name="upload" />
          Choose a file
        </button>
        <span class="shortcuts">{request.running ? "Esc to stop" : TRANSCRIPTION.placeholder}</span>
        <button type="button" class="button primary" onClick={onClick}>
          <Icon name={isRecording || request.running ? "stop" : "transcription"} />
          {isRecording ? "Finish" : idleLabel}
        </button>
      </div>
      <FileDrop invitation="Drop audio or video to transcribe it" onFiles={onFiles} />
    </div>
  );
}

interface TranscriptCardProps {
  file: File;
  transcript?: Transcript;
  running?: Running;
  onAgain?(): void;
  onDelete(): void;
}

function TranscriptCard({ file, transcript, running, onAgain, onDelete }: TranscriptCardProps) {
  const text = transcript?.text.trim() ?? "";
  const isWhole = transcript?.seconds !== undefined;
  const buttons = (
    <>
      {text && <CopyButton text={text} label="Copy the transcript" />}
      {onAgain && <IconButton icon="refresh" label="Transcribe again" onClick={onAgain} />}
      <DownloadButton file={file} name={file.name} />
    </>
  );
  return (
    <ResultCard
      caption={file.name}
      details={transcript && <JobStats model={transcript.params.model} seconds={transcript.seconds} />}
      buttons={buttons}
      code={transcript && { calls: [callOf(file, transcript.params)] }}
      onDelete={onDelete}
    >
      {/* biome-ignore lint/a11y/useMediaCaption: its transcript is shown beneath it. */}
      <audio src={useObjectUrl(file)} aria-label={file.name} controls preload="metadata" />
      {text && (
        <p class="transcript" dir="auto">
          {text}
        </p>
      )}
      {running && <Waiting {...running} />}
      {!running && !isWhole && <p class="hint">{text ? "This stopped before the end." : "Not transcribed yet."}</p>}
      {isWhole && !text && <p class="hint">No speech was heard.</p>}
    </ResultCard>
  );
}

function callOf(file: File, { task, ...body }: Params): ApiCall {
  return { path: task === "translate" ? "/v1/audio/translations" : "/v1/audio/transcriptions", body, file };
}
