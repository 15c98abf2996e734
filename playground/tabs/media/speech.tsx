import { SPEECH_SPEED } from "../../../layers/core/limits.ts";
import { generateSpeech } from "../../api/media.ts";
import { type MediaSpec, MediaTab } from "./media-tab.tsx";

const SPEECH: MediaSpec = {
  id: "speech",
  title: "Write something to be spoken",
  hint: "Piper's voices and Kokoro. A long text is spoken a sentence at a time.",
  placeholder: "Write what should be said",
  examples: ["The pilot light is on, and the kettle is nearly warm."],
  kinds: ["speech"],
  suggestions: ["rhasspy/piper-voices", "onnx-community/Kokoro-82M-v1.0-ONNX"],
  fields: [
    { name: "voice", label: "Voice", kind: "line" },
    { name: "speed", label: "Speed", kind: "number", ...SPEECH_SPEED, placeholder: "1" },
  ],
  fileName: "speech.mp3",
  callOf: (input, { model, ...fields }) => ({ path: "/v1/audio/speech", body: { model, input, ...fields } }),
  repliesWithFile: true,
  generate: generateSpeech,
  // biome-ignore lint/a11y/useMediaCaption: the spoken text is shown above it.
  view: (url, prompt, isNew) => <audio src={url} aria-label={prompt} controls autoplay={isNew} />,
};

export const SpeechTab = () => <MediaTab spec={SPEECH} />;
