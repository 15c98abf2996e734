import { z } from "zod";
import { PilotlightError, quote } from "./errors.ts";

const wholeNumber = (least: number, most: number) => {
  const error = `use a whole number from ${least} to ${most}`;
  return z.coerce.number(error).int(error).min(least, error).max(most, error);
};

const commaSeparated = z.string().transform((text) => text.split(",").flatMap((item) => item.trim() || []));
const folder = z.string().refine((path) => !/^\w+:\/\//.test(path), "use a folder; buckets are not supported yet");

const Settings = z.object({
  host: z.string().default("127.0.0.1"),
  port: wholeNumber(0, 65_535).default(8000),
  apiKeys: commaSeparated.pipe(z.array(z.string()).min(1, "give at least one key")).default([]),
  store: folder.optional(),
  cache: folder.optional(),
  aliases: commaSeparated
    .pipe(z.array(z.string().regex(/^[^=]+=./, "use name=model, with commas between pairs")))
    .transform((pairs) => pairs.map((pair) => pair.split(/=(.*)/, 2).map((side) => side.trim()) as [string, string]))
    .default([]),
  hubUrl: z
    .url({ protocol: /^https?$/, error: "use an http or https URL" })
    .transform((url) => url.replace(/\/+$/, ""))
    .default("https://huggingface.co"),
  hubToken: z
    .string()
    .regex(/^[!-~]+$/, "a token has no spaces or accents")
    .optional(),
  device: z.enum(["auto", "cpu"], "use auto or cpu; webgpu and cuda are not supported yet").default("auto"),
  precision: z.enum(["fp32", "q8", "q4"], "use fp32, q8 or q4; fp16 needs a GPU").default("q8"),
  threads: wholeNumber(1, 1024).optional(),
  kvCacheTokens: wholeNumber(64, 4_194_304).optional(),
  memoryMegabytes: wholeNumber(1, 100_000_000).optional(),
  idleSeconds: wholeNumber(0, 2_000_000).default(600),
  maxQueue: wholeNumber(1, 100_000).default(256),
  logLevel: z
    .enum(["debug", "info", "warn", "error", "silent"], "use debug, info, warn, error or silent")
    .default("info"),
});

export type Settings = z.infer<typeof Settings>;
export type Precision = Settings["precision"];

/** The first of these that is set wins. */
const VARIABLES: Record<keyof Settings, string[]> = {
  host: ["PILOTLIGHT_HOST"],
  port: ["PILOTLIGHT_PORT"],
  apiKeys: ["PILOTLIGHT_API_KEY"],
  store: ["PILOTLIGHT_STORE"],
  cache: ["PILOTLIGHT_CACHE"],
  aliases: ["PILOTLIGHT_ALIASES"],
  hubUrl: ["HF_ENDPOINT"],
  hubToken: ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_TOKEN", "HF_API_TOKEN"],
  device: ["PILOTLIGHT_DEVICE"],
  precision: ["PILOTLIGHT_PRECISION"],
  threads: ["PILOTLIGHT_THREADS"],
  kvCacheTokens: ["PILOTLIGHT_KV_CACHE_TOKENS"],
  memoryMegabytes: ["PILOTLIGHT_MEMORY_MB"],
  idleSeconds: ["PILOTLIGHT_IDLE_SECONDS"],
  maxQueue: ["PILOTLIGHT_MAX_QUEUE"],
  logLevel: ["PILOTLIGHT_LOG_LEVEL"],
};

const SECRETS = new Set(["apiKeys", "hubToken"]);

export type Flags = Partial<Record<keyof Settings, string>>;
export type Environment = Record<string, string | undefined>;

/** A flag beats every environment, and an earlier environment beats a later one. A blank value is no value. */
export function parseSettings(flags: Flags, environments: Environment[]): Settings {
  const given = Object.entries(VARIABLES).flatMap(([key, variables]) => {
    const candidates = [
      { key, origin: `--${key}`, value: flags[key as keyof Settings]?.trim() },
      ...environments.flatMap((values) => variables.map((origin) => ({ key, origin, value: values[origin]?.trim() }))),
    ];
    return candidates.find(({ value }) => value) ?? [];
  });

  const result = Settings.safeParse(Object.fromEntries(given.map(({ key, value }) => [key, value])));
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  const [{ key, origin, value = "" }] = given.filter(({ key }) => key === path[0]);
  throw new PilotlightError(
    "invalid_request",
    `${origin} is ${SECRETS.has(key) ? "not valid" : quote(value)}: ${message}.`,
  );
}
