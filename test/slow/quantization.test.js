import { quantizationContract } from "../support/contracts/quantization.js";
import { QUANTIZED_MODELS } from "../support/models/real-models.js";
import { scratchFolders } from "../support/scratch.js";

const newFolder = scratchFolders();

for (const { id } of QUANTIZED_MODELS.slice(1)) quantizationContract(id, newFolder, { native: true });
for (const { id } of QUANTIZED_MODELS) quantizationContract(id, newFolder, { native: false });
