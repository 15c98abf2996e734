// Real models of a billion parameters or so: against PyTorch at fp32, and at q8 against that.

import { beforeAll, describe, expect, test } from "vitest";
import { largestLogitError, readRecord } from "../support/data/records.js";
import { compile, generate, meanDivergence, textJob, tokenJob } from "../support/engine/engine.js";
import { fetchModel } from "../support/models/real-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();

describe.each(["ibm-granite/granite-3.1-1b-a400m-instruct", "allenai/OLMo-2-0425-1B-Instruct"])("%s", (id) => {
  const record = readRecord(id.split("/")[1].toLowerCase());
  const tokens = [...record.prompt, ...record.greedy];
  const load = async (precision, target) =>
    compile((await fetchModel(id, record)).files, precision, newFolder(), target);

  let fp32;
  let exact;
  beforeAll(async () => {
    fp32 = await load("fp32");
    exact = fp32.logits(tokens);
  });

  test("its logits are within 0.001 of PyTorch's", () => {
    expect(largestLogitError(exact, record)).toBeLessThan(1e-3);
  });

  test("in one batch, its 64 greedy tokens and its replies to chats are PyTorch's", () => {
    const chats = record.chats.map(({ messages }) =>
      textJob({ prompts: [{ kind: "chat", messages }], maxTokens: 24, ignoreEos: false }),
    );
    const [story, ...replies] = generate(fp32.newEngine(), tokenJob(record.prompt, 64), ...chats);
    expect(story.tokens).toEqual(record.greedy);
    expect(replies.map(({ text }) => text)).toEqual(record.chats.map(({ reply }) => reply));
  });

  test.each([{ native: true }, { native: false }])("q8 is within 0.01 nats of fp32, with %o", async (target) => {
    const divergence = meanDivergence(exact, (await load("q8", target)).logits(tokens));
    console.log(`${id}: mean KL divergence at q8 over ${tokens.length} tokens`, target, divergence);
    expect(divergence).toBeLessThan(0.01);
  });
});
