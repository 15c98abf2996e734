import { describe } from "vitest";
import { conformsTo } from "../support/contracts/conformance.js";
import { quantizationContract } from "../support/contracts/quantization.js";
import { compile } from "../support/engine/engine.js";
import { fetchModel, QUANTIZED_MODELS, REAL_MODELS } from "../support/models/real-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();

describe.each(REAL_MODELS)("$id", ({ id, record }) => {
  conformsTo(record, async () => compile((await fetchModel(id)).files, "fp32", newFolder()), {
    lead: record.prompt.length + 24,
  });
});

// This model loses the most to quantization. The slow suite has the other, and both on other processors' kernels.
quantizationContract(QUANTIZED_MODELS[0].id, newFolder, { native: true });
