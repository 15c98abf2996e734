// A named key is `plk_<name>_<random>`. Its name finds its record, which holds only a hash of the whole.

import { hash, randomBytes } from "node:crypto";
import * as z from "zod";
import { PilotlightError, quote } from "../core/errors.ts";
import type { Caller } from "../core/job.ts";
import { NAME_PATTERN } from "../core/model-name.ts";

/** Safe in a file's name, a URL's path and a header. */
const NAME = String.raw`[A-Za-z\d][\w.@+-]{0,63}`;
export const KEY_NAME = new RegExp(`^${NAME}$`);
export const KEY_NAME_RULE = "Use up to 64 letters, digits and _.@+-, beginning with a letter or a digit";
const SECRET = new RegExp(String.raw`^plk_(${NAME})_[\da-f]{48}$`);
const ID = new RegExp(String.raw`^(${NAME})_[\da-f]{32}$`);

export const KeyRecord = z.object({
  id: z.string().regex(ID),
  name: z.string().regex(KEY_NAME),
  isAdmin: z.boolean(),
  models: z.array(z.string().regex(NAME_PATTERN)).optional(),
  tokensPerDay: z.int().positive().optional(),
  concurrency: z.int().positive().optional(),
  createdAt: z.iso.datetime(),
  /** Not `expiresAt`, by which DynamoDB would delete the row. */
  validUntil: z.iso.datetime().optional(),
});
export type KeyRecord = z.infer<typeof KeyRecord>;

/** Records by name, in which letter case does not matter. A store that cannot be read throws. */
export interface KeyStore {
  /** False only if it is certain that no key was ever added. */
  wasEverUsed(): boolean;
  find(name: string): Promise<KeyRecord | undefined>;
  list(): Promise<KeyRecord[]>;
  /** False if the name is taken. Of concurrent callers, one wins. */
  add(record: KeyRecord): Promise<boolean>;
  /** False if there is no such key. */
  remove(name: string): Promise<boolean>;
}

/** Whoever calls a server that has no keys. */
export const ANONYMOUS: Caller = { id: "no-key", name: "(no key)", isAdmin: true };

export function newKey(fields: Omit<KeyRecord, "id" | "createdAt">): { secret: string; record: KeyRecord } {
  const secret = `plk_${checkedName(fields.name)}_${randomBytes(24).toString("hex")}`;
  return { secret, record: KeyRecord.parse({ ...fields, id: idOf(secret), createdAt: new Date().toISOString() }) };
}

/** As `keys list` and `GET /keys` give it. The id is left out, since it holds the secret's hash. */
export function listedKey({ name, isAdmin, models, tokensPerDay, concurrency, createdAt, validUntil }: KeyRecord) {
  return { name, admin: isAdmin, models, tokensPerDay, concurrency, createdAt, expiresAt: validUntil };
}

export function checkedName(name: string): string {
  if (KEY_NAME.test(name)) return name;
  throw new PilotlightError("invalid_request", `${quote(name)} is not a key's name. ${KEY_NAME_RULE}.`);
}

/** An id is also the prefix of its key's stored files and batches, so how it is made must not change. */
export function idOf(secret: string): string {
  const digest = hash("sha256", `batches/${secret}`).slice(0, 32);
  const name = secret.match(SECRET)?.[1];
  return name === undefined ? digest : `${name}_${digest}`;
}

/** The id and the name of an IAM principal that signs its requests. No key's id has a colon. */
export const signerIdOf = (principal: string): string => `iam:${principal}`;
export const isSignerId = (id: string): boolean => id.startsWith(signerIdOf(""));

/** Undefined unless the id is a named key's. */
export function nameIn(id: string): string | undefined {
  return id.match(ID)?.[1];
}
