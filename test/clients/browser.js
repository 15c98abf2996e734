// Apart from the other clients, since they are slow to load.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

export { chromium } from "playwright-core";

export const AXE_SOURCE = readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");
