import { existsSync, statSync } from "node:fs";
import { z } from "zod";
import { ByteSize } from "../../layers/core/byte-size.ts";
import { PilotlightError, quote } from "../../layers/core/errors.ts";
import { wholeNumber } from "../../layers/core/settings.ts";
import { SORT_ORDERS } from "../../layers/store/hub/hub.ts";
import { mirror, mirrorModel } from "../../layers/store/mirror.ts";
import { parseModelList, parseNameOrUrl, type Wanted } from "../../layers/store/model-list.ts";
import { loadSettings, textOf } from "./environment.ts";
import { openPuller } from "./local-store.ts";
import { describeOutcome, MirrorReport } from "./mirror-report.ts";
import { ProgressDisplay } from "./progress.ts";

/** Room for a hundred thousand names. */
const MAX_LIST_BYTES = 10e6;

const text = z.string().trim().min(1, "give some text").optional();

const MirrorFlags = z.looseObject({
  list: z.string().optional(),
  author: text,
  search: text,
  task: text,
  sort: z.enum(SORT_ORDERS, `use one of ${SORT_ORDERS.join(", ")}`).optional(),
  limit: wholeNumber(1, 100_000_000).optional(),
  maxModelSize: ByteSize.optional(),
  maxTotalSize: ByteSize.optional(),
});

interface Switches {
  allFiles?: boolean;
  force?: boolean;
  dryRun?: boolean;
  json?: boolean;
}

export async function pullCommand(models: string[], switches: Switches): Promise<void> {
  const settings = loadSettings({});
  const names = models.map((model) => parseNameOrUrl(model, settings.hubUrl));
  const progress = new ProgressDisplay();
  const puller = await openPuller(settings, progress.say);
  try {
    for (const name of names) {
      console.log(describeOutcome(await mirrorModel(puller, name, { ...switches, onStatus: progress.show })));
    }
  } finally {
    progress.stop();
  }
}

export async function mirrorCommand(flags: Switches & Record<string, unknown>): Promise<void> {
  const settings = loadSettings({});
  const { list, maxModelSize = settings.maxModelBytes, maxTotalSize, ...query } = parseFlags(flags);
  const filtered = Boolean(query.author || query.search || query.task);
  if (list !== undefined && (filtered || query.sort)) {
    throw new PilotlightError("invalid_request", "--list names the models itself. Leave out the flags for a search.");
  }
  if (list === undefined && !filtered && !query.limit) {
    throw new PilotlightError(
      "invalid_request",
      "Say which models: use --author, --search, --task, --limit or --list.",
    );
  }

  const progress = new ProgressDisplay();
  const puller = await openPuller(settings, progress.say);
  async function* searched() {
    for await (const text of puller.context.hub.search(query)) yield { text };
  }
  const models = list === undefined ? searched() : readModelList(list, settings.hubUrl);
  const limits = { limit: query.limit, maxModelBytes: maxModelSize, maxTotalBytes: maxTotalSize };
  const report = new MirrorReport(flags);
  try {
    for await (const outcome of mirror(puller, models, { ...flags, ...limits, onStatus: progress.show })) {
      progress.stop();
      await report.add(outcome);
    }
  } finally {
    progress.stop();
    await report.finish();
  }
  if (report.counts.failed > 0) {
    const message = `${report.counts.failed} of the models failed. Running the same command again fetches only what is missing.`;
    throw new PilotlightError("bad_download", message);
  }
}

export function readModelList(path: string, hubUrl: string): Wanted[] {
  const refuse = (problem: string) => new PilotlightError("invalid_request", `The list ${quote(path)} ${problem}.`);
  if (!existsSync(path) || statSync(path).isDirectory()) throw refuse("is not a file. Check its path");
  if (statSync(path).size > MAX_LIST_BYTES) throw refuse(`is over ${MAX_LIST_BYTES} bytes. Split it`);
  const models = parseModelList(textOf(path), hubUrl);
  if (models.length === 0) throw refuse("names no model. Put one on each line");
  return models;
}

function parseFlags(flags: Record<string, unknown>): z.infer<typeof MirrorFlags> {
  const result = MirrorFlags.safeParse(flags);
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  const key = String(path[0]);
  const flag = key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  throw new PilotlightError("invalid_request", `--${flag} is ${quote(String(flags[key]))}: ${message}.`);
}
