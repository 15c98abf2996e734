import * as z from "zod";
import { ANTHROPIC_ROUTES } from "./anthropic/routes.ts";
import { BATCH_ROUTES } from "./batches/batches.ts";
import { FILE_ROUTES } from "./batches/files.ts";
import { UPLOAD_ROUTES } from "./batches/uploads.ts";
import { RERANK_ROUTES } from "./cohere/rerank.ts";
import { defineRoute, type Route } from "./common/route.ts";
import { copilotToken, engineCompletions } from "./copilot/routes.ts";
import { generate } from "./generate/route.ts";
import { infill } from "./llama-cpp/infill.ts";
import { OLLAMA_ROUTES } from "./ollama/routes.ts";
import { chat } from "./openai/chat.ts";
import { completions } from "./openai/completions.ts";
import { embeddings } from "./openai/embeddings.ts";
import { images } from "./openai/images.ts";
import { listModels, retrieveModel } from "./openai/models.ts";
import { speech } from "./openai/speech.ts";
import { VIDEO_ROUTES } from "./openai/videos.ts";
import { cancelRequest } from "./pilotlight/cancel.ts";
import { check } from "./pilotlight/check.ts";
import { DOWNLOAD_ROUTES } from "./pilotlight/downloads.ts";
import { KEY_ROUTES } from "./pilotlight/keys.ts";
import { LOADED_MODEL_ROUTES } from "./pilotlight/loaded-models.ts";
import { usage } from "./pilotlight/usage.ts";
import { workers } from "./pilotlight/workers.ts";
import { RESPONSE_ROUTES } from "./responses/routes.ts";
import { TRANSCRIPTION_ROUTES } from "./transcription/routes.ts";
import { vilaChat } from "./vila/chat.ts";
import { detokenize, tokenize } from "./vllm/tokenize.ts";

const health = defineRoute("get", "/health", {
  id: "health",
  summary: "Says that it is up.",
  isPublic: true,
  replies: () => ({ json: z.object({ status: z.literal("ok") }) }),
  handle: () => Response.json({ status: "ok" }),
});

/** Every dialect's routes, by their tag in the OpenAPI document. */
export const ROUTES_BY_TAG: Record<string, Route[]> = {
  OpenAI: [chat, completions, embeddings, listModels, retrieveModel],
  Responses: RESPONSE_ROUTES,
  Batches: [...FILE_ROUTES, ...UPLOAD_ROUTES, ...BATCH_ROUTES],
  Rerank: RERANK_ROUTES,
  Media: [images, speech, ...TRANSCRIPTION_ROUTES, ...VIDEO_ROUTES],
  Anthropic: ANTHROPIC_ROUTES,
  Ollama: OLLAMA_ROUTES,
  Tokens: [tokenize, detokenize],
  Editors: [engineCompletions, copilotToken, infill],
  Operations: [...LOADED_MODEL_ROUTES, ...DOWNLOAD_ROUTES, workers, ...KEY_ROUTES, usage],
  Others: [check, cancelRequest, generate, vilaChat, health],
};
