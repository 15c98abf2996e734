// The vocabulary of every layer. Jobs and events are plain JSON, so they cross processes as they are.

import { describeSize } from "./byte-size.ts";
import type {
  Attachment,
  FilePart,
  ImageJob,
  ModelJob,
  Progress,
  Segment,
  SpeechJob,
  TranscriptionJob,
  VideoJob,
} from "./media-job.ts";

export type JsonSchema = Record<string, unknown>;

export interface Tool {
  name: string;
  description?: string;
  parameters?: JsonSchema;
  /** Constrain the arguments to `parameters` even when `toolChoice` is "auto". */
  strict?: boolean;
}

export interface ToolCall {
  id: string;
  name: string;
  /** A JSON text. */
  arguments: string;
}

export interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content: string;
  /** In the order in which they appear in `content`. */
  attachments?: Attachment[];
  name?: string;
  /** Only an assistant's message has `reasoning` and `toolCalls`. */
  reasoning?: string;
  toolCalls?: ToolCall[];
  /** The call that a tool's message answers. */
  toolCallId?: string;
}

export type RawPrompt = { kind: "text"; text: string } | { kind: "tokens"; tokens: number[] };

export interface Chat {
  kind: "chat";
  messages: Message[];
  tools?: Tool[];
  /** Absent means "auto": the model decides whether to call a tool. */
  toolChoice?: "auto" | "none" | "required" | { name: string };
  /** At most one call in an answer. */
  singleToolCall?: boolean;
  /** One of our named templates, in place of the model's own. */
  templateName?: string;
  /** Extra variables for the chat template, such as `enable_thinking`. */
  variables?: Record<string, unknown>;
  /** Where the prompt ends: inside the last message, which the answer continues, or after it. Absent, a new turn opens. */
  ending?: "continued" | "closed";
}

/** Fill-in-the-middle: asks for the text between `prefix` and `suffix`. */
export interface Infill {
  kind: "infill";
  prefix: string;
  suffix: string;
  /** Other files, as context. */
  files: { name: string; text: string }[];
  /** A model with no fill-in-the-middle tokens continues the prefix, where it would otherwise refuse. */
  fallsBackToPrefix: boolean;
}

export type Prompt = RawPrompt | Chat | Infill;

export interface Sampling {
  /** 0 always takes the likeliest token. */
  temperature: number;
  topP: number;
  /** 0 keeps every token. */
  topK: number;
  minP: number;
  /** Scales the logits of tokens in the prompt or the answer. */
  repetitionPenalty: number;
  /** Subtracted once from the logit of each token that is in the answer. */
  presencePenalty: number;
  /** Subtracted once for each time that a token is in the answer. */
  frequencyPenalty: number;
  logitBias: [token: number, bias: number][];
}

/** Constrains an answer to one of some texts, a whole match of a regular expression, or an EBNF grammar. */
export type TextFormat = { choices: string[] } | { pattern: string } | { grammar: string };

export interface TextJob extends ModelJob {
  kind: "text";
  prompts: Prompt[];
  /** Choices are numbered prompt by prompt. */
  choicesPerPrompt: number;
  /** The most tokens to generate, though the context may end sooner. Absent means the generation config's limit. */
  maxTokens?: number;
  /** Until the answer has this many tokens, no end token is chosen and no stop string counts. */
  minTokens?: number;
  /** Without `maxTokens`, go on past the model's own limit. */
  toContextEnd?: boolean;
  /** A deployment's own limit on `maxTokens`. */
  tokenCeiling?: number;
  /** An absent field comes from the model's generation config. */
  sampling: Partial<Sampling>;
  seed?: number;
  stop: string[];
  /** Token ids that end the answer as EOS does, even with `ignoreEos`. */
  stopTokens?: number[];
  ignoreEos: boolean;
  /** Write special tokens into the answer's text. */
  showsSpecialTokens?: boolean;
  /** Report each token's log probability, with this many alternatives. */
  logprobs?: number;
  /** Begin each choice with its prompt. */
  echo: boolean;
  /** Search with this many beams. The choices are then the best that it finds, best first. */
  beams?: number;
  /** Structured output: the JSON schema that the answer must satisfy. */
  format?: JsonSchema;
  /** Structured output that is not JSON. A job has this or `format`. */
  textFormat?: TextFormat;
  /** The job completes code for an editor, so its default model is the code model. */
  completesCode?: boolean;
  /** Truncate a prompt that is too long from the left, instead of refusing it. */
  truncates?: boolean;
  /** Prefill the whole prompt, even if the prefix cache has some of it. */
  skipPrefixCache?: boolean;
}

/** What a text is embedded for. */
export type InputType = "query" | "document" | "classification" | "clustering";

/** Each input is a choice, whose artifact is its embedding. */
export interface EmbeddingJob extends ModelJob {
  kind: "embedding";
  /** Token ids are the model's own if they have its special tokens around them, and otherwise `cl100k_base`. */
  inputs: RawPrompt[];
  dimensions?: number;
  /** One of the model's prompts, to put before each input. With neither this nor `inputType`, its default one is. */
  promptName?: string;
  /** Picks the model's prompt for such inputs, if it has one. */
  inputType?: InputType;
  /** For an input that is too long: true truncates it, false refuses it, and absent averages over windows of it. */
  truncate?: boolean;
  /** Lowers the length at which an input is too long, from the model's own. */
  maxInputTokens?: number;
}

/** Each document is a choice, whose artifact is its score for the query. */
export interface RerankJob extends ModelJob {
  kind: "rerank";
  query: string;
  documents: string[];
  /** For a pair that is too long: true truncates it, false refuses it, and absent takes its best window's score. */
  truncate?: boolean;
  /** Lowers the length at which a pair is too long, from the model's own. */
  maxInputTokens?: number;
  /** The rest of a longer document is not read. */
  maxDocumentTokens?: number;
  /** Give logits, where the model would apply a sigmoid. */
  rawScores?: boolean;
}

/** One choice, whose artifact has the prompt both as tokens and as text. */
export interface TokenizerJob extends ModelJob {
  kind: "tokenizer";
  prompt: RawPrompt | Chat;
  /** Add the tokens that the model expects around a text, such as BOS. */
  addSpecialTokens: boolean;
}

/** An API key, without its secret. */
export interface Caller {
  /** Differs between any two keys, even of one name. Caches and turns go by it. */
  id: string;
  /** Usage and limits go by it. */
  name: string;
  isAdmin: boolean;
  /** The patterns of the models that it may use. Absent allows all. */
  models?: string[];
  tokensPerDay?: number;
  concurrency?: number;
}

export type Job = Signed<
  TextJob | EmbeddingJob | RerankJob | TokenizerJob | ImageJob | SpeechJob | TranscriptionJob | VideoJob
>;

/** A job, with the key that sent it if the server has keys. */
export type Signed<J> = J & { caller?: Caller };

export type JobKind = Job["kind"];

/** Each kind of job as a verb, for error messages. */
export const JOB_VERBS: Record<JobKind, string> = {
  text: "generate text",
  embedding: "make embeddings",
  rerank: "rerank documents",
  tokenizer: "tokenize text",
  image: "make images",
  speech: "speak",
  transcription: "transcribe speech",
  video: "make videos",
};

export interface Token {
  text: string;
  /** A token can end inside a character; its bytes are exact where its text is not. */
  bytes: number[];
}

export interface ScoredToken extends Token {
  /** Null for the first token of a prompt, which nothing predicts. */
  logprob: number | null;
  alternatives: (Token & { logprob: number })[];
  /** Where the token begins in its choice's text, in code points. */
  offset: number;
}

export interface Status {
  type: "status";
  model: string;
  /** Mirroring is from the Hub to the store, starting is of a worker, and fetching is from a bucket to this machine. */
  phase: "mirroring" | "pushing" | "verifying" | "starting" | "fetching" | "compiling" | "loading";
  progress?: { doneBytes: number; totalBytes: number };
  /** A sentence about how the model will run. */
  note?: string;
}

/** The job is valid for its model and has been queued. From here on it fails only if the machine does. */
export interface Accepted {
  type: "accepted";
  model: string;
  /** Identifies the weights, precision and device. Under one fingerprint, a seed always gives the same answer. */
  fingerprint: string;
  promptTokens: number;
  /** The request's fields that this model has no use for, as OpenAI's routes name them. */
  ignored?: string[];
  /** On AWS, the pool that runs it. */
  pool?: string;
}

export interface Delta {
  type: "delta";
  choice: number;
  text: string;
  tokens?: ScoredToken[];
  /** The next piece of a reasoning model's thinking. */
  reasoning?: string;
  /** The next piece of a tool call's arguments. A call's first delta also has its id and its name. */
  toolCall?: { index: number } & Partial<ToolCall> & Pick<ToolCall, "arguments">;
  /** In a transcript, the segment whose text this is. */
  segment?: Segment;
  /** The choice's tokens so far, which is what counts if it never finishes. Absent, each delta counts as one. */
  usage?: Pick<Finish, "completionTokens" | "promptTokens">;
}

/** A result that is not streamed. */
export interface Artifact {
  type: "artifact";
  choice: number;
  value:
    | { kind: "embedding"; vector: number[] }
    | { kind: "score"; score: number }
    /** The language that is spoken, by its name in English, and the audio's length. vLLM may tell neither. */
    | { kind: "transcript"; language?: string; seconds?: number }
    | { kind: "tokens"; tokens: number[]; text: string; contextTokens: number };
}

export interface Finish {
  type: "finish";
  choice: number;
  reason: "stop" | "length" | "toolCalls";
  /** The stop string that ended the answer, if one did and the engine can tell. */
  stopString?: string;
  completionTokens: number;
  /** Set by a backend that did not yet know the prompt's length when it accepted the job. */
  promptTokens?: number;
  /** How much of the prompt came from the prefix cache. A prompt counts once, with its first choice. */
  cachedTokens: number;
}

/** The events that follow `accepted`. */
export type Result = Delta | Artifact | Progress | FilePart | Finish;

export type JobEvent = Status | Accepted | Result;

export interface ModelListing {
  id: string;
  createdAt: Date;
  /** Only a model in the store has `commit` and `sizeBytes`. */
  commit?: string;
  sizeBytes?: number;
}

export interface Backend {
  /** Statuses, then `accepted`, then each choice's results and its finish. Aborting, or leaving the loop, cancels. */
  run(job: Job, signal: AbortSignal): AsyncIterable<JobEvent>;
  models(): Promise<ModelListing[]>;
}

export function choiceCount(job: Job): number {
  if (job.kind === "text") return job.prompts.length * job.choicesPerPrompt;
  if (job.kind === "image") return job.count;
  if (job.kind === "rerank") return job.documents.length;
  return job.kind === "embedding" ? job.inputs.length : 1;
}

export function describeStatus({ model, phase, progress, note }: Status): string {
  if (!progress) return note ? `${phase} ${model}. ${note}` : `${phase} ${model}`;
  const percent = Math.floor((100 * progress.doneBytes) / progress.totalBytes);
  return `${phase} ${model}: ${percent}% of ${describeSize(progress.totalBytes)}`;
}

export function attachmentsOf({ messages }: Pick<Chat, "messages">): Attachment[] {
  return messages.flatMap(({ attachments = [] }) => attachments);
}
