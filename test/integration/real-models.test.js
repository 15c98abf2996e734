import { describe, expect, test } from "vitest";
import { readText } from "../../layers/core/model-file.ts";
import { conformsTo } from "../support/conformance.js";
import { compile, meanDivergence } from "../support/engine.js";
import { fetchModel, REAL_MODELS } from "../support/real-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const WINDOW_TOKENS = 512;

describe.each(REAL_MODELS)("$id", ({ id, record }) => {
  const load = async (precision) => compile((await fetchModel(id)).files, precision, newFolder());

  conformsTo(record, () => load("fp32"));

  test("q8 is within 0.01 nats of fp32 on thousands of tokens of real text", async () => {
    const cards = await Promise.all(
      REAL_MODELS.map(async (model) => readText((await fetchModel(model.id)).files, "README.md")),
    );
    const exact = await load("fp32");
    const rounded = { q8: await load("q8"), q4: await load("q4") };
    const tokens = exact.planner.tokenizer.encode(cards.join("\n"), { framed: true });
    const windows = Math.floor(tokens.length / WINDOW_TOKENS);

    const divergence = { q8: 0, q4: 0 };
    for (let index = 0; index < windows; index++) {
      const window = tokens.slice(index * WINDOW_TOKENS, (index + 1) * WINDOW_TOKENS);
      const logits = exact.logits(window);
      for (const [precision, model] of Object.entries(rounded)) {
        divergence[precision] += meanDivergence(logits, model.logits(window)) / windows;
      }
    }
    console.log(`${id}: mean KL divergence over ${windows * WINDOW_TOKENS} tokens`, divergence);
    expect(windows * WINDOW_TOKENS).toBeGreaterThan(3000);
    expect(divergence.q8).toBeLessThan(0.01);
  });
});
