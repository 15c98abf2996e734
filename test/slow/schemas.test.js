import { keepsToSchemas } from "../support/sampled-schemas.js";
import { scratchFolders } from "../support/scratch.js";

keepsToSchemas(200, scratchFolders());
