// Drives llama-peer.c.

import { startPeer } from "./runners.js";

/** llama.cpp's two kinds of attention. Which is faster depends on the case, the model and the processor. */
export const ATTENTIONS = ["flash", "plain"];

/** A process that has loaded `gguf`. It ends when `signal` aborts. */
export function startLlama(peers, gguf, threads, signal) {
  const [program, libraries] = peers.llama;
  const { pid, ask } = startPeer(program, [libraries, "run", String(threads), gguf], signal);
  const send = (...words) => ask(words.flat(2).join(" "));
  const counted = (tokens) => [tokens.length, ...tokens];
  return {
    pid,
    /** Replaces the context with an empty one of `tokens` in all. Only in a `unified` one can sequences share any. */
    open: ({ tokens, sequences = 1, unified = false, attention }) =>
      send("open", tokens, sequences, Number(unified), Number(attention === "flash")),
    /** Adds a prompt to each of the first sequences. Their `lastTokens` have been chosen, but not yet read. */
    generate: (prompts, newTokens) => send("generate", newTokens, prompts.length, prompts.map(counted)),
    /** Lengthens a sequence as a prefill would, at no cost. What follows takes its true time, but is nonsense. */
    skip: (sequence, tokens) => send("skip", sequence, tokens),
    share: (from, to) => send("share", from, to),
    /** Writes a row of fp32 logits for each token. */
    writeLogits: (tokens, path) => send("logits", counted(tokens), path),
  };
}

/** A runner for the trials of speed.js. */
export function llamaRunner(llama, attention) {
  return async ({ prompts, newTokens, timesPrompt }) => {
    await llama.open({
      tokens: prompts.length * (prompts[0].length + newTokens),
      sequences: prompts.length,
      attention,
    });
    const skipped = timesPrompt ? 0 : prompts[0].length - 1;
    if (skipped > 0) for (const sequence of prompts.keys()) await llama.skip(sequence, skipped);
    const rests = prompts.map((prompt) => prompt.slice(skipped));
    const { prefillSeconds, decodeSeconds } = await llama.generate(rests, newTokens);
    return (timesPrompt ? prefillSeconds : 0) + decodeSeconds;
  };
}
