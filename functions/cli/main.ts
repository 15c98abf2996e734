#!/usr/bin/env node
import { Command } from "commander";
import { PilotlightError } from "../../layers/core/errors.ts";
import { run } from "./run.ts";
import { serve } from "./serve.ts";

const program = new Command("pilotlight").description(
  "Name a Hugging Face model, get an OpenAI-compatible streaming API.",
);

function modelCommand(name: string): Command {
  return program
    .command(name)
    .option("--device <device>", "auto or cpu (default: auto)")
    .option("--precision <precision>", "fp32, q8 or q4 (default: q8)")
    .option("--threads <count>", "threads for each model (default: one for each core)");
}

modelCommand("serve")
  .description("serve the API")
  .option("--host <address>", "address to listen on (default: 127.0.0.1)")
  .option("--port <port>", "port to listen on (default: 8000)")
  .option("--model <model...>", "load a model at start; the first is the default")
  .option("--no-auth", "allow listening beyond loopback without an API key")
  .action(serve);

modelCommand("run")
  .description("stream one answer to standard output, or chat")
  .argument("<model>", "org/name, org/name@revision, an alias or a folder")
  .argument("[prompt...]", "without one, reads standard input, or chats on a terminal")
  .option("--system <text>", "a system message")
  .option("--max-tokens <count>", "the longest answer")
  .option("--temperature <number>", "0 always takes the likeliest token")
  .option("--seed <number>", "makes sampling repeatable")
  .action(run);

// A reader such as `head` may stop listening before the answer ends.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));

try {
  await program.parseAsync();
} catch (error) {
  console.error(`pilotlight: ${PilotlightError.from(error).detail.replace(/\s*\n\s*/g, " ")}`);
  process.exitCode = 1;
}
// A download may still be running, for a client that is gone. Standard output is flushed first.
process.stdout.write("", () => process.exit());
