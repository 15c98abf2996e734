import { join } from "node:path";
import { TINY_MODELS, writeTinyModel } from "../support/tiny-models.js";

for (const name of Object.keys(TINY_MODELS)) writeTinyModel(name, join(process.argv[2], name));
