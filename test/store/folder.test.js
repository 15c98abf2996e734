import { keepsTheContract } from "../support/blob-contract.js";
import { scratchFolders } from "../support/scratch.js";

keepsTheContract(scratchFolders());
