import { expect, test } from "vitest";
import { readText } from "../../../layers/formats/model-files.ts";
import { compile, meanDivergence } from "../engine/engine.js";
import { fetchModel, REAL_MODELS } from "../models/real-models.js";

const WINDOW_TOKENS = 512;
/** How many windows of text are taken from each model card. */
const WINDOWS = 2;

export function quantizationContract(id, newFolder, { native }) {
  const name = `${id} on ${native ? "our" : "ONNX Runtime's"} kernels`;
  const load = async (precision) =>
    compile((await fetchModel(id)).files, precision, newFolder(), { native: native && precision !== "fp32" });

  test(`${name} at q8 is within 0.01 nats of fp32 on thousands of tokens of real text`, async () => {
    const exact = await load("fp32");
    const windows = [];
    for (const model of REAL_MODELS) {
      const card = await readText((await fetchModel(model.id)).files, "README.md");
      const tokens = exact.processor.tokenizer.encode(card, { addSpecialTokens: true });
      for (let index = 0; index < WINDOWS; index++) windows.push(tokens.splice(0, WINDOW_TOKENS));
    }
    const [q8, q4] = [await load("q8"), await load("q4")];

    const divergence = { q8: 0 };
    for (const window of windows) {
      const logits = exact.logits(window);
      divergence.q8 += meanDivergence(logits, q8.logits(window)) / windows.length;
      // The figure for q4 is only reported, so one window will do.
      divergence.q4 ??= meanDivergence(logits, q4.logits(window));
    }
    console.log(`${name}: mean KL divergence over ${windows.flat().length} tokens`, divergence);
    expect(windows.flat().length).toBeGreaterThan(3000);
    expect(divergence.q8).toBeLessThan(0.01);
  });
}
