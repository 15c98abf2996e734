import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useLeaveWarning } from "../../hooks/use-storage.ts";

/** Records from the microphone, until `stop` is called or the microphone goes away. */
export function useRecorder(onFile: (file: File) => void) {
  const [recording, setRecording] = useState<{ recorder: MediaRecorder; startedAt: number }>();
  const isOpening = useRef(false);
  // The model or the language may be changed while the user speaks.
  const latestOnFile = useRef(onFile);
  useLayoutEffect(() => {
    latestOnFile.current = onFile;
  });
  useLeaveWarning(recording !== undefined);
  // Another key mounts the tab anew. The microphone must not stay on, and what it has heard is kept.
  useLayoutEffect(() => () => recording?.recorder.stop(), [recording]);

  async function start(): Promise<void> {
    if (isOpening.current) return;
    isOpening.current = true;
    const stream = await openMicrophone().finally(() => {
      isOpening.current = false;
    });
    // The microphone would hear it.
    for (const player of document.querySelectorAll("audio")) player.pause();

    const recorder = new MediaRecorder(stream);
    // With no time slice, this fires once, at the end.
    recorder.ondataavailable = ({ data }) => {
      for (const track of stream.getTracks()) track.stop();
      setRecording(undefined);
      const extension = data.type.match(/\/(\w+)/)?.[1] ?? "webm";
      if (data.size > 0) latestOnFile.current(new File([data], `recording.${extension}`, { type: data.type }));
    };
    recorder.start();
    setRecording({ recorder, startedAt: Date.now() });
  }

  return { startedAt: recording?.startedAt, start, stop: () => recording?.recorder.stop() };
}

async function openMicrophone(): Promise<MediaStream> {
  if (!isSecureContext) throw new Error("A browser records only over HTTPS or on localhost. Choose a file instead.");
  return navigator.mediaDevices.getUserMedia({ audio: true }).catch((cause: Error) => {
    const message =
      cause.name === "NotAllowedError"
        ? "This page may not use the microphone. Allow it beside the address bar, or choose a file."
        : "No microphone could be opened. See that one is connected, or choose a file.";
    throw new Error(message, { cause });
  });
}
