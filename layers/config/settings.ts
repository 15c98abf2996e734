import { closest } from "fastest-levenshtein";
import * as z from "zod";
import { ByteSize } from "../core/byte-size.ts";
import { PilotlightError, quote } from "../core/errors.ts";
import { ENGINE_NAMES } from "../core/model-description.ts";
import { NAME_PATTERN } from "../core/model-name.ts";
import { Precision } from "../core/precision.ts";
import { TEMPLATE_NAMES } from "../core/template-names.ts";
import { isUnexpanded } from "./api-key.ts";
import { TASKS, type Task } from "./model-resolver.ts";
import { VllmArgs } from "./vllm-args.ts";

export const wholeNumber = (least: number, most: number) => {
  const error = `use a whole number from ${least} to ${most}`;
  return z.coerce.number(error).int(error).min(least, error).max(most, error);
};

const HttpUrl = z
  .url({ protocol: /^https?$/, error: "use an http or https URL" })
  .transform((url) => url.replace(/\/+$/, ""));

export const HubUrl = HttpUrl.default("https://huggingface.co");

/** "auto" is each model's own template. */
export const ConvMode = z.enum(["auto", ...TEMPLATE_NAMES], `use auto, ${TEMPLATE_NAMES.join(", ")}`).default("auto");

const NETWORK_FIX = "use public, an address, or a range such as 10.0.0.0/8";

/** Where a media URL may lead. */
export const MediaNetwork = z.union([z.literal("public"), z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()], NETWORK_FIX);

const ORIGIN_FIX = "use origins such as http://localhost:3000, with no path and with commas between, or *";

/** An origin as a browser spells it: in small letters, and without its scheme's own port. */
const pageOrigin = z
  .string()
  .refine((text) => text === "*" || (/^[\w+.-]+:\/\/[^/\s*?#@]+\/?$/.test(text) && URL.canParse(text)), ORIGIN_FIX)
  .transform((text) => (/^https?:/i.test(text) ? new URL(text).origin : text.replace(/\/$/, "")));

const token = z.string().regex(/^[!-~]+$/, "a token has no spaces or accents");
export const commaSeparated = z.string().transform((text) => text.split(",").flatMap((item) => item.trim() || []));
const pairsOf = (form: string) =>
  commaSeparated
    .pipe(z.array(z.string().regex(/^[^=]+=./, `use ${form}, with commas between pairs`)))
    .transform((pairs) => pairs.map((pair) => pair.split(/=(.*)/, 2).map((side) => side.trim()) as [string, string]))
    .default([]);
const folder = z.string().refine((path) => !/^\w+:\/\//.test(path), "use a folder");
const bucket = z.string().regex(/^(s3|gs):\/\/[\w.-]+(\/.*)?$/);
const serviceAccount = z.string().transform((text, context) => {
  try {
    return z.looseObject({ type: z.string().optional() }).parse(JSON.parse(text));
  } catch {
    context.addIssue("give the JSON of a service account's key");
    return z.NEVER;
  }
});

const ENGINES_FIX = `use ${ENGINE_NAMES.join(", ")}, with commas between`;

/** JSON, since an argument may hold spaces and commas. */
const jsonList = z.string().transform((text, context): unknown => {
  try {
    return JSON.parse(text);
  } catch {
    context.addIssue('give a JSON list of strings, such as ["--max-model-len", "8192"]');
    return z.NEVER;
  }
});

/** The settings such as `codeModel`, one for each task's default model. Text's is the first `--model`. */
function perTask<Value>(entryOf: (task: Task) => Value) {
  const entries = TASKS.filter((task) => task !== "text").map((task) => [`${task}Model`, entryOf(task)]);
  return Object.fromEntries(entries) as Record<`${Exclude<Task, "text">}Model`, Value>;
}

const Settings = z.object({
  host: z.string().default("127.0.0.1"),
  port: wholeNumber(0, 65_535).default(8000),
  apiKeys: commaSeparated.pipe(z.array(z.string()).min(1, "give at least one key")).default([]),
  corsOrigins: commaSeparated.pipe(z.array(pageOrigin)).default([]),
  store: z
    .string()
    .refine(
      (place) => [folder, bucket].some((kind) => kind.safeParse(place).success),
      "use a folder, s3://bucket/prefix or gs://bucket/prefix",
    )
    .optional(),
  googleCredentials: serviceAccount.optional(),
  allowedModels: commaSeparated
    .pipe(z.array(z.string().regex(NAME_PATTERN, "use names such as org/name or org/*, with commas between")))
    .optional(),
  maxModelBytes: ByteSize.optional(),
  cache: folder.optional(),
  aliases: pairsOf("name=model"),
  ...perTask(() => z.string().optional()),
  mediaNetworks: commaSeparated
    .transform((networks) => networks.filter((network) => network !== "none"))
    .pipe(z.array(MediaNetwork))
    .default(["public"]),
  modelPath: z.string().optional(),
  convMode: ConvMode,
  hubUrl: HubUrl,
  hubToken: token.optional(),
  upstream: HttpUrl.optional(),
  upstreamKey: token.optional(),
  hubStallSeconds: z.coerce
    .number("use a number of seconds")
    .positive("use a number of seconds")
    .max(86_400)
    .optional(),
  engines: commaSeparated
    .pipe(z.array(z.enum(ENGINE_NAMES, ENGINES_FIX)).min(1, ENGINES_FIX))
    .default([...ENGINE_NAMES]),
  vllmArgs: jsonList.pipe(VllmArgs).default([]),
  device: z.enum(["auto", "cpu", "webgpu", "cuda"], "use auto, cpu, webgpu or cuda").default("auto"),
  precision: Precision.optional(),
  threads: wholeNumber(1, 1024).optional(),
  speculation: z.enum(["on", "off"], "use on or off").default("on"),
  draftModels: pairsOf("model=draft"),
  draftModel: z.string().optional(),
  kvCacheTokens: wholeNumber(64, 4_194_304).optional(),
  memoryMegabytes: wholeNumber(1, 100_000_000).optional(),
  idleSeconds: wholeNumber(0, 2_000_000).default(600),
  maxQueue: wholeNumber(1, 100_000).default(256),
  shutdownSeconds: wholeNumber(0, 86_400).default(25),
  logLevel: z
    .enum(["debug", "info", "warn", "error", "silent"], "use debug, info, warn, error or silent")
    .default("info"),
});

export type Settings = z.infer<typeof Settings>;

const PREFIX = "PILOTLIGHT_";

/** Each setting's environment variables. The first that is set wins. */
const VARIABLES: Record<keyof Settings, string[]> = {
  host: ["PILOTLIGHT_HOST", "VILA_HOST"],
  port: ["PILOTLIGHT_PORT", "VILA_PORT"],
  apiKeys: ["PILOTLIGHT_API_KEY"],
  corsOrigins: ["PILOTLIGHT_CORS_ORIGINS"],
  store: ["PILOTLIGHT_STORE", "S3_BUCKET_NAME", "GCS_BUCKET_NAME"],
  googleCredentials: ["GOOGLE_APPLICATION_CREDENTIALS_JSON"],
  allowedModels: ["PILOTLIGHT_ALLOWED_MODELS"],
  maxModelBytes: ["PILOTLIGHT_MAX_MODEL_SIZE"],
  cache: ["PILOTLIGHT_CACHE"],
  aliases: ["PILOTLIGHT_ALIASES"],
  ...perTask((task) => [`PILOTLIGHT_${task.toUpperCase()}_MODEL`]),
  mediaNetworks: ["PILOTLIGHT_MEDIA_NETWORKS"],
  modelPath: ["VILA_MODEL_PATH"],
  convMode: ["VILA_CONV_MODE"],
  hubUrl: ["HF_ENDPOINT"],
  hubToken: ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_TOKEN", "HF_API_TOKEN"],
  upstream: ["PILOTLIGHT_UPSTREAM"],
  upstreamKey: ["PILOTLIGHT_UPSTREAM_KEY"],
  hubStallSeconds: ["HF_HUB_DOWNLOAD_TIMEOUT"],
  engines: ["PILOTLIGHT_ENGINES"],
  vllmArgs: ["PILOTLIGHT_VLLM_ARGS"],
  device: ["PILOTLIGHT_DEVICE"],
  precision: ["PILOTLIGHT_PRECISION"],
  threads: ["PILOTLIGHT_THREADS"],
  speculation: ["PILOTLIGHT_SPECULATION"],
  draftModels: ["PILOTLIGHT_DRAFT_MODELS"],
  // Only a flag, since it is for the model that its command names.
  draftModel: [],
  kvCacheTokens: ["PILOTLIGHT_KV_CACHE_TOKENS"],
  memoryMegabytes: ["PILOTLIGHT_MEMORY_MB"],
  idleSeconds: ["PILOTLIGHT_IDLE_SECONDS"],
  maxQueue: ["PILOTLIGHT_MAX_QUEUE"],
  shutdownSeconds: ["PILOTLIGHT_SHUTDOWN_SECONDS"],
  logLevel: ["PILOTLIGHT_LOG_LEVEL"],
};

/** The variables that the stack sets for its own programs. They are not settings, but must not be refused as typos. */
const STACK_VARIABLES = [
  "API_KEY_SECRET",
  "ASSIGNMENT",
  "CLUSTER",
  "COMPILE",
  "DEPLOYMENT",
  "FUNCTIONS",
  "GATEWAY",
  "HUB_TOKEN_SECRET",
  "MIRROR_FUNCTION",
  "RELAY",
  "SYNC_MACHINE",
  "TABLE",
].map((name) => `PILOTLIGHT_${name}`);

/** Kubernetes tells each pod of every service, such as one named pilotlight: PILOTLIGHT_PORT=tcp://10.0.0.1:80 and more. */
const SERVICE_LINK = /^\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp):\/\/)/;

const SECRETS = new Set(["apiKeys", "hubToken", "upstreamKey", "googleCredentials"]);

/** The variables that may hold a bucket's bare name, and the scheme that it then gets. */
const SCHEMES: Record<string, string> = { S3_BUCKET_NAME: "s3://", GCS_BUCKET_NAME: "gs://" };

export type Flags = Partial<Record<keyof Settings, string>>;
export type Environment = Record<string, string | undefined>;

export function flagOf(key: string): string {
  return `--${key.replace(/[A-Z]/g, "-$&").toLowerCase()}`;
}

function withScheme(origin: string, value = ""): string {
  return value.includes("://") ? value : (SCHEMES[origin] ?? "") + value;
}

function valueIn(environment: Environment, name: string): string | undefined {
  const value = environment[name]?.trim();
  return SERVICE_LINK.test(`${name}=${value}`) ? undefined : value;
}

/** A misspelled name would leave its setting at the default, which for a key is none. */
function refuseUnknownNames(environment: Environment): void {
  const settings = Object.values(VARIABLES).flat();
  const known = new Set([...settings, ...STACK_VARIABLES]);
  for (const name of Object.keys(environment)) {
    const capitals = name.toUpperCase();
    // On Windows the environment answers to a name in any case.
    const isRead = known.has(capitals) && environment[capitals] !== undefined;
    if (!capitals.startsWith(PREFIX) || isRead || !valueIn(environment, name)) continue;
    throw new PilotlightError(
      "invalid_request",
      `${name} is not a setting. Did you mean ${nearest(capitals, settings)}? If not, unset it.`,
    );
  }
}

/** The likeliest meant name. It compares without the prefix, so that PILOTLIGHT_HF_TOKEN is nearest to HF_TOKEN. */
function nearest(name: string, names: string[]): string {
  const stemOf = (whole: string) => whole.replace(PREFIX, "");
  const stems = names.map(stemOf);
  const stem = stemOf(name);
  // A name that contains the other beats a smaller edit distance.
  const akin = stems.filter((other) => other.includes(stem) || stem.includes(other));
  return names[stems.indexOf(closest(stem, akin.length > 0 ? akin : stems))];
}

/** A flag beats every environment, and an earlier environment beats a later one. A blank value is no value. */
export function parseSettings(flags: Flags, environments: Environment[]): Settings {
  for (const environment of environments) refuseUnknownNames(environment);
  const given = Object.entries(VARIABLES).flatMap(([key, variables]) => {
    const candidates = [
      { key, origin: flagOf(key), value: flags[key as keyof Settings]?.trim() },
      ...environments.flatMap((values) => variables.map((origin) => ({ key, origin, value: valueIn(values, origin) }))),
    ];
    return candidates.find(({ value }) => value) ?? [];
  });

  // API keys are exempt: `keyFaults` checks them, and only on a server that others can reach.
  const unexpanded = given.find(({ key, value = "" }) => key !== "apiKeys" && isUnexpanded(value));
  if (unexpanded) throw invalid(unexpanded, "it names a variable, and nothing expanded that. Write the value itself");

  const result = Settings.safeParse(
    Object.fromEntries(given.map(({ key, origin, value }) => [key, withScheme(origin, value)])),
  );
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  throw invalid(given.filter(({ key }) => key === path[0])[0], message);
}

function invalid({ key, origin, value = "" }: { key: string; origin: string; value?: string }, fix: string) {
  return new PilotlightError(
    "invalid_request",
    `${origin} is ${SECRETS.has(key) ? "not valid" : quote(value)}: ${fix}.`,
  );
}
