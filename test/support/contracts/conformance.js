import { beforeAll, expect, test } from "vitest";
import { logSumExp } from "../../../layers/engine/sampling/logits.ts";
import { Detokenizer } from "../../../layers/engine/tokenizer/detokenizer.ts";
import { BLOCK_TOKENS } from "../../../layers/graph/cpu/paged-attention.ts";
import { cacheGroups, freedBlocks, isHybrid } from "../../../layers/graph/decoder/layer-state.ts";
import { TRAITS } from "../../../layers/graph/target.ts";
import { randomTokens, range } from "../data/random.js";
import { largestDifference, largestLogitError } from "../data/records.js";
import { matchesDecoded } from "../engine/decoded.js";
import { drain, generate, submit, textJob, tokenJob, usedBlocks } from "../engine/engine.js";

/**
 * The checks that every decoder, tiny or real, must pass. `load` compiles it at fp32.
 * A large model may prefill the first `lead` tokens, where the checks decode one at a time. A pass is most of a tiny
 * model's time, so unless it `decodesAll`, they decode only around each block's edge and each row of the record.
 */
export function conformsTo(record, load, { lead = 1, decodesAll = true } = {}) {
  const { prompt, greedy } = record;
  // Where PyTorch's own fp32 is further than this from its fp64, the record says how far.
  const tolerance = record.fp32Error ?? 1e-3;
  const job = tokenJob(prompt, 64);
  const tokens = [...prompt, ...greedy];
  const isMarked = (position) => position % BLOCK_TOKENS === 0 || record.rows.some((row) => row.position === position);
  const isNearMark = (position) => [-1, 0, 1, 2].some((offset) => isMarked(position + offset));
  const decodedAt = decodesAll ? undefined : range(tokens.length).filter(isNearMark);
  let model;
  beforeAll(async () => {
    model = await load();
  });

  /** The record has whole rows at a few positions, and the next token's log probability at all of them. */
  function expectPyTorchs(logits) {
    expect(largestLogitError(logits, record)).toBeLessThan(tolerance);
    const logprobs = tokens.slice(1).map((token, position) => logits[position][token] - logSumExp(logits[position]));
    expect(largestDifference(logprobs, record.logprobs)).toBeLessThan(tolerance);
  }

  test(`logits are within ${tolerance} of PyTorch's, in one pass with nothing cached`, () => {
    expectPyTorchs(model.logits(tokens, Infinity));
  });

  test.each([
    [100, {}],
    // The first tokens take the attention path of a short context, and the last that of a long one.
    [1, { lead, inPlaceFrom: (lead + prompt.length + greedy.length) >> 1 }],
    [1, { lead, batched: true }],
    [1, { lead, crowded: true }],
  ])(`logits are within ${tolerance} of PyTorch's, computed %i tokens at a time %o`, (chunk, options) => {
    expectPyTorchs(model.logits(tokens, chunk, { ...options, decodedAt: chunk === 1 ? decodedAt : undefined }));
  });

  test("64 greedy tokens are PyTorch's, alone and again after a prefix cache hit", () => {
    const engine = model.newEngine();
    const [alone] = generate(engine, job);
    const [again] = generate(engine, job);
    expect(alone).toMatchObject({ tokens: greedy, text: matchesDecoded(record.greedyText), cachedTokens: 0 });
    // A hybrid resumes only after a full block, and fewer than 8 tokens of a block are not copied.
    const partial = (prompt.length - 1) % BLOCK_TOKENS;
    const recomputed = isHybrid(model.shape) || partial < 8 ? partial : 0;
    expect(again).toMatchObject({ tokens: greedy, cachedTokens: prompt.length - 1 - recomputed });
  });

  test("they are the same among seven others of other lengths", () => {
    const others = [1, 7, 63, 64, 65, 90, 260].map((length) =>
      tokenJob(randomTokens(`other ${length}`, length), 70 - (length % 40)),
    );
    const answers = generate(model.newEngine(), ...others.toSpliced(3, 0, job));
    expect(answers[3].tokens).toEqual(greedy);
  });

  test("they are the same after preemption", () => {
    // Both prompts fit, but the older sequence soon needs another block.
    const [{ state }] = cacheGroups(model.shape, TRAITS.cpu);
    const blocks = Math.ceil(prompt.length / BLOCK_TOKENS) - freedBlocks(state, prompt.length, BLOCK_TOKENS) + 1;
    // Each runs alone for a time, so the KV cache is rearranged several times.
    const engine = model.newEngine(blocks, { inPlaceFrom: 0 });
    submit(engine, tokenJob(randomTokens("older", BLOCK_TOKENS - 10), 2 * BLOCK_TOKENS));
    const [answer] = submit(engine, job);
    while (!engine.idle && engine.scheduler.preemptions === 0) engine.step();
    expect(engine.scheduler.waiting).toEqual([answer.sequence]);
    expect(answer.sequence.tokens.length).toBeGreaterThan(prompt.length);

    drain(engine);
    expect(answer).toMatchObject({ tokens: greedy, text: matchesDecoded(record.greedyText) });
    expect(Math.max(...usedBlocks(engine))).toBe(0);
  });

  test("an echo's log probabilities are PyTorch's, though the prompt is in the cache", () => {
    const engine = model.newEngine();
    generate(engine, tokenJob(prompt, 1));
    const [{ scored }] = generate(engine, { ...job, echo: true, logprobs: 0 });
    const [first, ...rest] = scored.map(({ logprob }) => logprob);
    expect(first).toBeNull();
    expect(largestDifference(rest, record.logprobs)).toBeLessThan(tolerance);
  });

  test("a repetition penalty gives PyTorch's tokens", () => {
    const sampling = { temperature: 0, repetitionPenalty: 1.3 };
    const [answer] = generate(model.newEngine(), tokenJob(prompt.slice(0, 40), 24, { sampling }));
    expect(answer.tokens).toEqual(record.penalized);
  });

  test.each(record.texts)("the text $text has transformers' tokens, and comes back one token at a time", (sample) => {
    const [plan] = model.processor.process(textJob({ prompts: [{ kind: "text", text: sample.text }] }));
    expect(plan.prompt).toEqual(sample.tokens);
    const text = new Detokenizer(model.processor.tokenizer, { atStart: true });
    expect(sample.tokens.map((token) => text.push(token)).join("") + text.flush()).toBe(sample.decoded);
  });

  test.each(record.chats)("a chat of $messages.length messages has transformers' token ids", (chat) => {
    const [plan] = model.processor.process(textJob({ prompts: [{ kind: "chat", messages: chat.messages }] }));
    expect(plan.prompt).toEqual(chat.tokens);
  });
}
