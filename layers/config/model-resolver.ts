// Resolves aliases and default models. Backends get only the result: a Hub name, a folder's id, or an upstream's name.

import { PilotlightError, quote } from "../core/errors.ts";
import { JOB_VERBS, type Job, type JobKind } from "../core/job.ts";

/** What a default model can be set for. The tokenizer's default is the text model. */
export type Task = Exclude<JobKind, "tokenizer"> | "code";

export const TASKS = [...Object.keys(JOB_VERBS).filter((kind) => kind !== "tokenizer"), "code"] as Task[];

/** The built-in defaults, for a request that names no model when the operator has set no default. */
export const STOCK_MODELS: Partial<Record<Task | JobKind, string>> = {
  /** The smallest of a family that is trained to fill in the middle, since an editor cannot wait. */
  code: "Qwen/Qwen2.5-Coder-0.5B",
  embedding: "sentence-transformers/all-MiniLM-L6-v2",
  rerank: "cross-encoder/ms-marco-MiniLM-L6-v2",
  image: "stabilityai/sd-turbo",
  speech: "rhasspy/piper-voices",
  transcription: "openai/whisper-small",
  video: "Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
};

/** OpenAI's clients send one of these for a medium, and here they mean its default model. */
const OPENAI_MEDIA_NAMES: Partial<Record<Task, RegExp>> = {
  image: /^(dall-e|gpt-image|chatgpt-image)-[^/]+$/i,
  speech: /^(tts-1|gpt-[\w.-]{1,20}-tts)[^/]*$/i,
  transcription: /^(whisper-1|gpt-([\w.-]{1,20}-)?transcribe[^/]*)$/i,
  video: /^sora-[^/]+$/i,
};

/** The names of hosted models, which clients send until they are told another. None of them is on the Hub. */
const HOSTED_NAME =
  /^(gpt-\d|chatgpt-|o\d(-|$)|text-(embedding|davinci)-|(davinci|babbage)-\d|claude-|gemini-|rerank-(v\d|english-|multilingual-))[\w.-]{0,60}$/i;

/** FauxPilot's names for whatever model it serves. */
const FAUXPILOT_NAME = /^(codegen|fastertransformer|py-model)$/i;

const BARE_VILA_NAME = /^(NVILA|VILA|LongVILA|Llama-3-VILA)[^/]*(@|$)/i;

export interface ModelNames {
  aliases?: [name: string, model: string][];
  /** Aliases that are not listed: the path of each folder as the operator typed it, and the folder's id. */
  paths?: [path: string, id: string][];
  defaults?: Partial<Record<Task, string>>;
  /** The models of `--model`. For a task with no default, the first of them that can do it is used. */
  served?: string[];
  /** Where the operator sets these. Absent turns off the built-in defaults and the advice on hosted names. */
  setIn?: "environment" | "cdk.json";
}

export class ModelResolver {
  /** The names that `/v1/models` lists. */
  readonly aliases: string[];
  /** The aliases' date in `/v1/models`. On AWS it is fixed, since each gateway instance starts at its own time. */
  readonly createdAt: Date;
  readonly #targets: Map<string, string>;
  readonly #defaults: Partial<Record<Task, string>>;
  readonly #served: string[];
  readonly #setIn: ModelNames["setIn"];

  constructor({ aliases = [], paths = [], defaults = {}, served = [], setIn }: ModelNames = {}) {
    this.aliases = [...new Map(aliases.map(([name]) => [name.toLowerCase(), name])).values()];
    this.createdAt = setIn === "environment" ? new Date() : new Date(0);
    this.#targets = new Map([...paths, ...aliases].map(([name, model]) => [name.toLowerCase(), model]));
    this.#defaults = { ...defaults, code: defaults.code ?? defaults.text };
    this.#served = served;
    this.#setIn = setIn;
  }

  isAlias(name: string): boolean {
    return this.#targets.has(name.toLowerCase());
  }

  /** The model that an alias stands for. Any other name stands for itself. */
  targetOf(name: string): string {
    return this.#targets.get(name.toLowerCase()) ?? name;
  }

  /** As `targetOf`, but a hosted model's name is refused, with the alias that it needs. */
  resolveName(name: string, kind: JobKind = "text"): string {
    if (!this.isAlias(name) && this.#setIn && HOSTED_NAME.test(name)) throw this.#needsAlias(name, kind);
    return this.targetOf(name);
  }

  /** A task's default, as far as it is known before the served models have been opened. */
  defaultFor(task: Task): string | undefined {
    if (this.#served.length === 0) return this.#defaults[task] ?? this.#stockFor(task);
    return this.#defaults[task] ?? (task === "text" ? this.#served[0] : undefined);
  }

  /** The model that runs a job. Undefined leaves the choice to an upstream server. */
  async resolve(job: Job, canRun: (model: string) => Promise<boolean>): Promise<string | undefined> {
    const { model: given = "" } = job;
    const model = FAUXPILOT_NAME.test(given) && !this.isAlias(given) ? (this.defaultFor("code") ?? "") : given;
    const task = taskOf(job);
    if (this.isAlias(model)) return this.targetOf(model);
    if (!model || OPENAI_MEDIA_NAMES[task]?.test(model)) return this.#chooseDefault(task, canRun);
    return this.resolveName(model, job.kind);
  }

  /** A task's default, as the operator named it. `canRun` is asked of the served models' targets. */
  async findDefault(task: Task, canRun: (model: string) => Promise<boolean>): Promise<string | undefined> {
    if (this.#defaults[task]) return this.#defaults[task];
    for (const name of this.#served) {
      if (await canRun(this.targetOf(name))) return name;
    }
    return this.#stockFor(task);
  }

  async #chooseDefault(task: Task, canRun: (model: string) => Promise<boolean>): Promise<string | undefined> {
    const found = await this.findDefault(task, canRun);
    if (found) return this.targetOf(found);
    if (!this.#setIn) return undefined;
    const flag = `start the server with a --model that can ${JOB_VERBS[task === "code" ? "text" : task]}`;
    const setting = this.#setIn === "cdk.json" ? "defaultModels in cdk.json" : flag;
    const message = `The request names no model. Set model to a name from the Hub, or ${setting}.`;
    throw new PilotlightError("invalid_request", message, { param: "model" });
  }

  #stockFor(task: Task): string | undefined {
    return this.#setIn && STOCK_MODELS[task];
  }

  /** A hosted name gets no substitute: another model's embeddings would not match those that the client has stored. */
  #needsAlias(name: string, kind: JobKind): PilotlightError {
    const example = STOCK_MODELS[kind] ?? "HuggingFaceTB/SmolLM3-3B";
    const setting =
      this.#setIn === "cdk.json"
        ? `"aliases": {"${name}": "${example}"} in cdk.json`
        : `PILOTLIGHT_ALIASES=${name}=${example}`;
    const message = `${quote(name)} is a hosted model, and is not on the Hub. Name a model from the Hub, or give the server an alias, such as ${setting}`;
    return new PilotlightError("model_not_found", message, { param: "model" });
  }
}

function taskOf(job: Job): Task {
  if (job.kind === "text" && job.completesCode) return "code";
  return job.kind === "tokenizer" ? "text" : job.kind;
}

/** Expands a bare name, and reads `-AWQ` as 4 bits, as VILA's clients expect. An alias or a folder is left as it is. */
export function vilaModel(name: string, isTaken: (name: string) => boolean): { model: string; precision?: "q4" } {
  if (isTaken(name)) return { model: name };
  const base = name.replace(/-AWQ(?=@|$)/i, "");
  const model = BARE_VILA_NAME.test(base) && !isTaken(base) ? `Efficient-Large-Model/${base}` : base;
  return base === name ? { model } : { model, precision: "q4" };
}
