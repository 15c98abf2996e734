import * as z from "zod";
import { NAME_PATTERN } from "../../../core/model-name.ts";
import { KEY_NAME, KEY_NAME_RULE, listedKey } from "../../../keys/key.ts";
import { IsoTime } from "../../../keys/usage.ts";
import { listOf, unsupported } from "../common/fields.ts";
import { defineRoute } from "../common/route.ts";

const MAX_PATTERNS = 100;
const MAX_PATTERN_LENGTH = 200;

const COUNT_FIX = "Use a whole number over 0";
const PATTERN_FIX = "Use org/name, org/* or an alias, with no revision or quantization";
const TIME_FIX = "Use a future date or time in ISO 8601, as in 2030-01-31";

const count = z.int(COUNT_FIX).positive(COUNT_FIX).optional();
const pattern = z.string().trim().max(MAX_PATTERN_LENGTH, PATTERN_FIX).regex(NAME_PATTERN, PATTERN_FIX);

/** Unlike elsewhere, an unknown field is refused: a misspelt limit would give a key without it. */
const KeyRequest = z.strictObject({
  name: z.string().regex(KEY_NAME, KEY_NAME_RULE),
  models: listOf(pattern, 1, MAX_PATTERNS).optional().describe("By default, all."),
  tokensPerDay: count,
  concurrency: count,
  expiresAt: z
    .string(TIME_FIX)
    .refine((time) => IsoTime.safeParse(time).success && Date.parse(time) > Date.now(), TIME_FIX)
    .optional()
    .describe("A date, which begins at 00:00 UTC, or a time with its offset."),
  admin: unsupported("Adding an administrator's key by a route is", false),
});

function keySchema() {
  return z.object({
    name: z.string(),
    admin: z.boolean(),
    models: z.array(z.string()).optional(),
    tokensPerDay: z.int().optional(),
    concurrency: z.int().optional(),
    createdAt: z.string(),
    expiresAt: z.string().optional(),
  });
}

const list = defineRoute("get", "/keys", {
  id: "listKeys",
  summary: "Lists the named keys and their limits, without their secrets.",
  needsAdmin: true,
  replies: () => ({ json: z.object({ object: z.literal("list"), data: z.array(keySchema()) }) }),
  handle: async ({ keys }) => Response.json({ object: "list", data: (await keys.list()).map(listedKey) }),
});

const add = defineRoute("post", "/keys", {
  id: "addKey",
  summary:
    "Adds a key that is no administrator's, and gives its secret, once. Not on AWS, nor on a server without keys.",
  needsAdmin: true,
  body: { schema: KeyRequest, example: { name: "website", models: ["Qwen/*"], tokensPerDay: 2_000_000 } },
  replies: () => ({ json: keySchema().extend({ key: z.string().describe("Only its hash is kept.") }) }),
  async handle({ keys, parseBody }) {
    const { expiresAt, admin, ...limits } = parseBody();
    const validUntil = expiresAt && new Date(expiresAt).toISOString();
    const { secret, record } = await keys.add({ ...limits, validUntil });
    return Response.json({ ...listedKey(record), key: secret }, { headers: { "cache-control": "no-store" } });
  },
});

const revoke = defineRoute("delete", "/keys/:key_name", {
  id: "revokeKey",
  summary: "Revokes a key that is no administrator's. Not on AWS.",
  needsAdmin: true,
  params: { key_name: z.string().meta({ examples: ["website"] }) },
  replies: () => ({ json: z.object({ name: z.string(), revoked: z.literal(true) }) }),
  async handle({ keys, params: { key_name: name } }) {
    await keys.revoke(name);
    return Response.json({ name, revoked: true });
  },
});

export const KEY_ROUTES = [list, add, revoke];
