import { PilotlightError, quote } from "../../../layers/core/errors.ts";
import { NAME_PATTERN } from "../../../layers/core/model-name.ts";
import { checkedName, listedKey, newKey } from "../../../layers/keys/key.ts";
import { IsoTime } from "../../../layers/keys/usage.ts";
import { printColumns } from "../terminal/columns.ts";
import { parseDuration } from "../terminal/duration.ts";
import { openStores, type PlaceFlags } from "./stores.ts";

/** A key's record has four digits for the year. */
const LAST_TIME_MS = Date.UTC(10_000, 0);

interface AddFlags extends PlaceFlags {
  models?: string[];
  tokensPerDay?: string;
  concurrency?: string;
  expires?: string;
  admin?: boolean;
}

export async function addCommand(name: string, flags: AddFlags): Promise<void> {
  const { secret, record } = newKey({
    name,
    isAdmin: flags.admin ?? false,
    models: flags.models?.flatMap((list) => list.split(",")).map(patternOf),
    tokensPerDay: countOf("--tokens-per-day", flags.tokensPerDay),
    concurrency: countOf("--concurrency", flags.concurrency),
    validUntil: expiryOf(flags.expires),
  });
  const { keys } = await openStores(flags);
  const isFirst = !keys.wasEverUsed();
  if (!(await keys.add(record)))
    refuse(`There is a key named ${name} already. Choose another name, or revoke it first.`);

  if (flags.json) return console.log(JSON.stringify({ name, key: secret }, null, 2));
  console.log(secret);
  console.error(`This is the key ${name}. Only its hash is kept, so it cannot be shown again.`);
  if (isFirst) console.error("From now on, every request to this machine's server needs a key.");
}

export async function listCommand(flags: PlaceFlags): Promise<void> {
  const keys = (await (await openStores(flags)).keys.list()).map(listedKey);
  if (flags.json) return console.log(JSON.stringify(keys, null, 2));
  if (keys.length === 0) return console.log('There are no named keys. "pilotlight keys add NAME" adds one.');
  printColumns(
    ["NAME", "ROLE", "MODELS", "TOKENS A DAY", "CONCURRENCY", "CREATED", "EXPIRES"],
    keys.map(({ name, admin, models, tokensPerDay = "any", concurrency = "any", createdAt, expiresAt = "never" }) => [
      name,
      admin ? "admin" : "user",
      models?.join(", ") ?? "any",
      tokensPerDay,
      concurrency,
      createdAt.slice(0, 10),
      Date.parse(expiresAt) <= Date.now() ? "expired" : expiresAt,
    ]),
  );
}

export async function revokeCommand(name: string, flags: PlaceFlags): Promise<void> {
  const { keys } = await openStores(flags);
  if (!(await keys.remove(checkedName(name)))) {
    throw new PilotlightError("not_found", `There is no key named ${name}. "pilotlight keys list" shows the keys.`);
  }
  console.log(flags.json ? JSON.stringify({ name, revoked: true }, null, 2) : `Revoked ${name}.`);
}

function patternOf(text: string): string {
  if (NAME_PATTERN.test(text.trim())) return text.trim();
  return refuse(`--models is ${quote(text)}. Use org/name, org/* or an alias, with no revision or quantization.`);
}

function countOf(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  return /^[1-9]\d{0,14}$/.test(text) ? Number(text) : refuse(`${flag} is ${quote(text)}. Use a whole number over 0.`);
}

function expiryOf(text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const time = IsoTime.safeParse(text).success ? Date.parse(text) : Date.now() + 1000 * (parseDuration(text) ?? NaN);
  if (time > Date.now() && time < LAST_TIME_MS) return new Date(time).toISOString();
  return refuse(`--expires is ${quote(text)}. Use a length such as 12h or 90d, or a future date as YYYY-MM-DD.`);
}

function refuse(message: string): never {
  throw new PilotlightError("invalid_request", message);
}
