#!/usr/bin/env node
import { Command } from "commander";
import { SpareProcess } from "../../layers/backends/host/model-process.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import { SPEECH_SPEED } from "../../layers/core/limits.ts";
import { printable } from "./terminal/printable.ts";

// The lockfile keeps an AWS SDK that runs on Node 20, so its notice about later ones is only noise.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";

// Each command loads its own code when it is chosen, so that the others do not slow its start.
const program = new Command("pilotlight").description(
  "Name a Hugging Face model, get an OpenAI-compatible streaming API.",
);

const STACK_HELP = "the deployment's stack (default: stackName in cdk.json, or Pilotlight)";

/** For an option that may be repeated. */
const collect = (value: string, earlier: string[] = []) => [...earlier, value];

function modelCommand(name: string): Command {
  return program
    .command(name)
    .option("--device <device>", "auto, cpu, webgpu or cuda (default: auto)")
    .option("--precision <precision>", "fp32 (CPU), fp16 (GPU), q8 or q4 (default: q8, or q4 if only that fits)")
    .option("--threads <count>", "threads for each model (default: one for each core)")
    .option("--draft-model <model>", "a small model with the same tokenizer, to speed up the first one that is named");
}

modelCommand("serve")
  .description("serve the API")
  .option("--host <address>", "address to listen on (default: 127.0.0.1)")
  .option("--port <port>", "port to listen on (default: 8000)")
  .option("--model <model...>", "load a model at start; the first is the default")
  .option("--model-path <model>", "as --model, and clients may ask for it by the last part of its name")
  .option("--conv-mode <template>", "a named chat template for /chat/completions, such as vicuna_v1 (default: auto)")
  .option("--upstream <url>", "hand every job to another OpenAI-compatible server")
  .option("--no-auth", "allow listening beyond loopback without an API key")
  .option("--mirror-list <file>", "mirror the models that a file names, in the background")
  .action(async (flags) => {
    const loadsAtStart = (flags.model || flags.modelPath) && !flags.upstream;
    const spare = loadsAtStart ? new SpareProcess() : undefined;
    await (await import("./commands/serve.ts")).serve({ ...flags, spare }).finally(() => spare?.stop());
  });

modelCommand("run")
  .description("stream one answer to standard output, chat, transcribe a file, or make an image, speech or a video")
  .argument("<model>", "org/name, org/name:Q4_K_M, a page on the Hub, an alias, a folder or a .gguf file")
  .argument("[prompt...]", "or a recording to transcribe; without one, reads standard input, or chats on a terminal")
  .option("--system <text>", "a system message")
  .option("--attach <file>", "show the model an image or a video; may be repeated", collect)
  .option("--max-tokens <count>", "the longest answer")
  .option("--temperature <number>", "0 always takes the likeliest token")
  .option("--seed <number>", "makes sampling repeatable")
  .option(
    "--out <file>",
    "make this file: .png, .jpg or .webp; .wav, .mp3, .opus, .flac, .aac or .pcm; .mp4; or a transcript's .txt, .srt or .vtt",
  )
  .option("--size <size>", "of an image or a video, such as 512x512")
  .option("--steps <count>", "denoising steps")
  .option("--guidance <number>", "how closely to follow the prompt")
  .option("--negative <text>", "what to steer away from")
  .option("--seconds <number>", "a video's length")
  .option("--frames <count>", "a video's length, in frames")
  .option("--voice <name>", "who speaks")
  .option("--speed <number>", `of speech, from ${SPEECH_SPEED.min} to ${SPEECH_SPEED.max}`)
  .option("--language <code>", "the language of a recording (default: detected)")
  .option("--translate", "write the transcript in English")
  .option("--prompt <text>", "spellings and a style for the transcript to follow")
  .action(async (model, words, flags) => (await import("./commands/run.ts")).run(model, words, flags));

program
  .command("check")
  .description("say what a model is, which engine runs it and what it needs, without downloading its weights")
  .argument("<model>", "org/name, org/name:Q4_K_M, a page on the Hub, an alias, a folder or a .gguf file")
  .option("--device <device>", "as for serve")
  .option("--precision <precision>", "as for serve")
  .option("--draft-model <model>", "as for serve")
  .option("--json", "report as JSON")
  .action(async (model, flags) => (await import("./commands/check.ts")).checkCommand(model, flags));

function copyCommand(name: string): Command {
  return program
    .command(name)
    .option("--all-files", "take every file, not just one format of the weights and what belongs to it")
    .option("--force", "fetch files even if the store holds them");
}

copyCommand("pull")
  .description("copy models into the store, or bring them up to date")
  .argument("<model...>", "org/name, org/name@revision, or a page on the Hub")
  .action(async (models, flags) => (await import("./commands/mirror.ts")).pullCommand(models, flags));

copyCommand("mirror")
  .description("copy the models that a search of the Hub yields, or that a file names")
  .option("--author <name>", "a user or an organization")
  .option("--search <text>", "part of the name")
  .option("--task <task>", "such as text-generation")
  .option("--sort <order>", "downloads, likes, trendingScore, createdAt or lastModified")
  .option("--list <file>", "one name or Hub address on each line")
  .option("--limit <count>", "the most models")
  .option("--max-model-size <size>", "skip larger models, such as 20GB")
  .option("--max-total-size <size>", "skip models that would bring the total above this")
  .option("--dry-run", "report what would be copied")
  .option("--json", "report as JSON")
  .option("--cloud", "have the deployment on AWS do it, and follow it")
  .option("--stack <name>", STACK_HELP)
  .action(async (flags) => (await import("./commands/mirror.ts")).mirrorCommand(flags));

function storeCommand(name: string): Command {
  return program
    .command(name)
    .option("--cloud", "in the store of the deployment on AWS")
    .option("--stack <name>", STACK_HELP);
}

storeCommand("push")
  .description("put your own weights, GGUF or adapter into the store, as a name's next revision")
  .argument("<folder>", "or a .gguf file")
  .argument("<name>", "org/name, which is then never looked up on the Hub")
  .option("--base <model>", "an adapter's base, in place of the one that its config names")
  .option("--force", "repair the revision that has these files, and do not move the name")
  .option("--dry-run", "check the model, and list what would be pushed")
  .option("--json", "report as JSON")
  .action(async (folder, name, flags) => (await import("./push/push.ts")).pushCommand(folder, name, flags));

storeCommand("revisions")
  .description("list the revisions of a pushed model")
  .argument("<name>", "org/name")
  .option("--json", "list as JSON")
  .action(async (name, flags) => (await import("./push/revisions.ts")).revisionsCommand(name, flags));

storeCommand("restore")
  .description("make an earlier revision of a pushed model the current one")
  .argument("<revision>", "such as org/name@v1")
  .option("--json", "report as JSON")
  .action(async (revision, flags) => (await import("./push/revisions.ts")).restoreCommand(revision, flags));

program
  .command("models")
  .description("list the store")
  .option("--json", "list as JSON")
  .action(async (flags) => (await import("./commands/store.ts")).modelsCommand(flags));

program
  .command("verify")
  .description("rehash the store")
  .argument("[model...]", "only these")
  .option("--json", "report as JSON")
  .action(async (models, flags) => (await import("./commands/store.ts")).verifyCommand(models, flags));

storeCommand("remove")
  .description("drop models from the store")
  .argument("<model...>", "org/name for all its revisions, or org/name@revision")
  .option("--force", "even if they were pushed")
  .option("--release-name", "let a pushed name be looked up on the Hub again")
  .action(async (models, flags) => (await import("./commands/store.ts")).removeCommand(models, flags));

program
  .command("prune")
  .description("drop the files that no model uses")
  .option("--dry-run", "report what would be dropped")
  .option("--json", "report as JSON")
  .action(async (flags) => (await import("./commands/store.ts")).pruneCommand(flags));

function teamCommand(parent: Command, name: string): Command {
  return parent
    .command(name)
    .option("--json", "report as JSON")
    .option("--cloud", "act on the deployment on AWS, and not on this machine")
    .option("--stack <name>", STACK_HELP);
}

const keys = program.command("keys").description("add, list and revoke named API keys");

teamCommand(keys, "add")
  .description("make a key, and show it once")
  .argument("<name>", "a person or an application")
  .option("--models <pattern>", "only these: org/name, org/* or an alias; may be repeated", collect)
  .option("--tokens-per-day <count>", "input and output tokens together, in a day of UTC")
  .option("--concurrency <count>", "requests at a time")
  .option("--expires <when>", "a length such as 12h or 90d, or a date")
  .option("--admin", "let it manage models, and see every key's usage")
  .action(async (name, flags) => (await import("./keys/keys.ts")).addCommand(name, flags));

teamCommand(keys, "list")
  .description("list the keys and their limits")
  .action(async (flags) => (await import("./keys/keys.ts")).listCommand(flags));

teamCommand(keys, "revoke")
  .description("end a key; its usage is kept")
  .argument("<name>")
  .action(async (name, flags) => (await import("./keys/keys.ts")).revokeCommand(name, flags));

teamCommand(program, "usage")
  .description("show the requests and tokens of each key, by model")
  .option("--since <date>", "the first day, as YYYY-MM-DD in UTC")
  .option("--daily", "give a row for each day")
  .action(async (flags) => (await import("./keys/usage.ts")).usageCommand(flags));

function serverCommand(name: string): Command {
  return teamCommand(program, name).option("--port <port>", "which of this machine's servers, if several run");
}

serverCommand("ps")
  .description("list the models that are loaded, with where they run and their memory")
  .action(async (flags) => (await import("./loaded/commands.ts")).psCommand(flags));

serverCommand("warm")
  .description("load a model and hold it; on AWS that keeps a worker up, which is billed")
  .argument("<model>", "org/name or an alias")
  .option("--for <length>", "such as 45m or 2h (default: until it is stopped, or on AWS 1h)")
  .action(async (model, flags) => (await import("./loaded/commands.ts")).warmCommand(model, flags));

serverCommand("stop")
  .description("end a model's hold, and unload it once its running answers are done")
  .argument("<model>", "org/name or an alias")
  .action(async (model, flags) => (await import("./loaded/commands.ts")).stopCommand(model, flags));

program
  .command("doctor")
  .description("check this machine, its engines, the store and the Hub")
  .option("--aws", "check what a deployment needs instead: Docker, credentials, the bootstrap and quotas")
  .option("--live", "with --aws, after a deployment: send a request to each pool, which wakes and bills a worker")
  .option("--model <model>", "the text model for --live (default: one that the pool names, or a small one)")
  .option("--stack <name>", STACK_HELP)
  .option("--json", "report as JSON")
  .action(async (flags) => (await import("./commands/doctor.ts")).doctorCommand(flags));

program
  .command("status")
  .description("show a deployment's URL, pools, short quotas, running mirrors, cost and budget")
  .option("--stack <name>", STACK_HELP)
  .option("--json", "report as JSON")
  .action(async (flags) => (await import("./aws/status.ts")).statusCommand(flags));

// A reader such as `head` may stop listening before the answer ends.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));

try {
  await program.parseAsync();
} catch (error) {
  console.error(`pilotlight: ${printable(PilotlightError.from(error).detail.replace(/\s*\n\s*/g, " "))}`);
  process.exitCode = 1;
}
// A download may still be running, for a client that is gone. Standard output is flushed first.
process.stdout.write("", () => process.exit());
