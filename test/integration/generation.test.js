import { expect, test } from "vitest";
import { compile } from "../support/engine.js";
import { fetchModel } from "../support/real-models.js";
import { readRecord } from "../support/records.js";
import { recordedSearch, repliesTo } from "../support/replies.js";
import { keepsToSchemas } from "../support/sampled-schemas.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();
const { prompt, searches } = readRecord("beams").real;

test("a real model's beam searches find what transformers' do", async () => {
  const { files } = await fetchModel("HuggingFaceTB/SmolLM2-135M-Instruct");
  const engine = (await compile(files, "fp32", newFolder())).newEngine();
  const recorded = searches.map((search) => recordedSearch(prompt, search));
  const replies = await repliesTo(engine, ...recorded.map(({ job }) => job));
  expect(replies).toMatchObject(recorded.map(({ expected }) => expected));
});

// The slow suite has more.
keepsToSchemas(32, newFolder);
