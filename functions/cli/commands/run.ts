import { createInterface } from "node:readline";
import { text as readAll } from "node:stream/consumers";
import { Router } from "../../../layers/backends/router.ts";
import { loadSettings } from "../../../layers/config/environment.ts";
import { ModelResolver } from "../../../layers/config/model-resolver.ts";
import { PilotlightError } from "../../../layers/core/errors.ts";
import type { Backend, Message, Prompt, TextJob } from "../../../layers/core/job.ts";
import type { Attachment } from "../../../layers/core/media-job.ts";
import { Q4_NOTE } from "../../../layers/core/precision.ts";
import { createLocalHost } from "../../shared/local-host.ts";
import { createLog } from "../../shared/log.ts";
import { ProgressDisplay } from "../terminal/progress.ts";
import { readAttachment } from "./attach.ts";
import { makeFile, planFile } from "./run-file.ts";
import { numberOf, type RunFlags, refuseOtherMediaFlags } from "./run-flags.ts";
import { asksForTranscript, planTranscript, writeTranscript } from "./run-transcribe.ts";
import { servedModels } from "./served-models.ts";

export function run(model: string, words: string[], flags: RunFlags): Promise<void> {
  if (asksForTranscript(words, flags)) return transcribe(model, words, flags);
  return flags.out === undefined ? answer(model, words, flags) : make(flags.out, model, words, flags);
}

async function answer(model: string, words: string[], flags: RunFlags): Promise<void> {
  refuseOtherMediaFlags(flags, "text");
  const job: TextJob = {
    kind: "text",
    model,
    prompts: [],
    choicesPerPrompt: 1,
    maxTokens: numberOf(flags, "maxTokens"),
    sampling: { temperature: numberOf(flags, "temperature") },
    seed: numberOf(flags, "seed"),
    stop: [],
    ignoreEos: false,
    echo: false,
  };
  const attachments = flags.attach && (await Promise.all(flags.attach.map(readAttachment)));
  await withHost(model, flags, async (router) => {
    const conversation = new Conversation(router, job, flags.system, attachments);
    const prompt = await promptOf(words);
    if (prompt !== undefined) return conversation.say(prompt);
    await router.load(model);
    await chat(conversation);
  });
}

async function make(path: string, model: string, words: string[], flags: RunFlags): Promise<void> {
  const job = await planFile(path, (await promptOf(words)) ?? "", flags);
  await withHost(model, flags, (router, progress) => makeFile(path, { ...job, model }, router, progress));
}

async function transcribe(model: string, words: string[], flags: RunFlags): Promise<void> {
  const job = await planTranscript(words, flags);
  await withHost(model, flags, (router, progress) => writeTranscript(flags.out, { ...job, model }, router, progress));
}

async function promptOf(words: string[]): Promise<string | undefined> {
  if (words.length > 0) return words.join(" ");
  return process.stdin.isTTY ? undefined : (await readAll(process.stdin)).trimEnd();
}

async function withHost(
  model: string,
  flags: RunFlags,
  use: (router: Router, progress: ProgressDisplay) => Promise<void>,
) {
  const progress = new ProgressDisplay();
  // `run` uses this machine, and only the model that it is given: no name means a default model.
  const { settings, names, folders } = servedModels(
    { ...loadSettings(flags), upstream: undefined, modelPath: undefined },
    [model],
  );
  const { host, choice } = await createLocalHost(settings, folders, createLog("silent"), progress.show);
  host.events.once("loaded", (_model, _seconds, { engine, device, fallbackPrecision }) => {
    if (fallbackPrecision) progress.say(Q4_NOTE);
    const reason = engine === "builtin" && device === choice.device ? ` ${choice.reason}` : "";
    if (process.stderr.isTTY)
      progress.say(`Running on ${engine}, on ${device === "cpu" ? "the CPU" : "a GPU"}.${reason}`);
  });
  const router = new Router(new ModelResolver({ ...names, defaults: {}, setIn: undefined }), host);
  try {
    await use(router, progress);
  } finally {
    progress.stop();
    await router.close();
  }
}

/** The interactive chat. Ctrl-C stops an answer. At the prompt it exits, as does Ctrl-D. */
async function chat(conversation: Conversation): Promise<void> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr, prompt: "> " });
  let answering: AbortController | undefined;
  let open = true;
  terminal.on("SIGINT", () => (answering ? answering.abort() : terminal.close()));
  terminal.on("close", () => {
    open = false;
  });
  terminal.prompt();
  for await (const line of terminal) {
    answering = new AbortController();
    const { signal } = answering;
    if (line.trim() !== "") {
      await conversation.say(line, signal).catch((error: unknown) => {
        console.error(signal.aborted ? "" : PilotlightError.from(error).detail);
      });
    }
    answering = undefined;
    if (open) terminal.prompt();
  }
}

class Conversation {
  readonly #backend: Backend;
  readonly #job: TextJob;
  readonly #messages: Message[];
  /** Sent with the first question only. */
  #attachments: Attachment[] | undefined;

  constructor(backend: Backend, job: TextJob, system: string | undefined, attachments: Attachment[] | undefined) {
    this.#backend = backend;
    this.#job = job;
    this.#attachments = attachments;
    this.#messages = system === undefined ? [] : [{ role: "system", content: system }];
  }

  /** A model that has no chat template continues the text instead. */
  async say(text: string, signal = new AbortController().signal): Promise<void> {
    const question: Message = { role: "user", content: text, attachments: this.#attachments };
    try {
      const content = await this.#print({ kind: "chat", messages: [...this.#messages, question] }, signal);
      this.#messages.push(question, { role: "assistant", content });
      this.#attachments = undefined;
    } catch (error) {
      const isTextAlone = this.#messages.length === 0 && !this.#attachments;
      if (PilotlightError.from(error).code !== "no_chat_template" || !isTextAlone) throw error;
      await this.#print({ kind: "text", text }, signal);
    }
  }

  async #print(prompt: Prompt, signal: AbortSignal): Promise<string> {
    let answer = "";
    for await (const event of this.#backend.run({ ...this.#job, prompts: [prompt] }, signal)) {
      if (event.type !== "delta") continue;
      process.stdout.write(event.text);
      answer += event.text;
    }
    process.stdout.write("\n");
    return answer;
  }
}
