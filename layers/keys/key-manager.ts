// What a key may do to other keys, by a route. It can never make a key with more rights than its own, or one that could
// make further keys, and it cannot lock an administrator out. All that takes the command.

import { PilotlightError } from "../core/errors.ts";
import type { Caller } from "../core/job.ts";
import { checkedName, type KeyRecord, type KeyStore, nameIn, newKey } from "./key.ts";

interface KeyManagerOptions {
  store?: KeyStore;
  /** Set on AWS, where no role of the stack may write a key. */
  isReadOnly?: boolean;
  /** Whether the server lets anyone in. */
  isOpen: boolean;
}

export class KeyManager {
  readonly #caller: Caller;
  readonly #options: KeyManagerOptions;

  constructor(caller: Caller, options: KeyManagerOptions) {
    this.#caller = caller;
    this.#options = options;
  }

  async list(): Promise<KeyRecord[]> {
    return (this.#caller.isAdmin && (await this.#options.store?.list())) || [];
  }

  /** Why the caller may not add or revoke keys, and what to do. Undefined if it may. */
  async whyReadOnly(): Promise<string | undefined> {
    const { store, isReadOnly, isOpen } = this.#options;
    if (!store || isReadOnly) {
      return 'A deployment cannot write its own keys. Use "pilotlight keys add NAME --cloud", or "keys revoke", with your AWS credentials.';
    }
    if (isOpen) {
      return 'This server has no keys, so anyone who can reach it may use it. Add the first on its machine, with "pilotlight keys add NAME --admin".';
    }
    const { id, name, isAdmin, models, tokensPerDay, concurrency } = this.#caller;
    const record = nameIn(id) === undefined ? undefined : await store.find(name);
    if (isAdmin && !models && !tokensPerDay && !concurrency && !record?.validUntil) return undefined;
    return `The key ${name} may not add or revoke keys. Use an administrator's key that has no limits and does not expire.`;
  }

  async add(fields: Omit<KeyRecord, "id" | "createdAt" | "isAdmin">): Promise<ReturnType<typeof newKey>> {
    const store = await this.#writableStore();
    const key = newKey({ ...fields, isAdmin: false });
    if (await store.add(key.record)) return key;
    const message = `There is a key named ${fields.name} already. Choose another name, or revoke it first.`;
    throw new PilotlightError("invalid_request", message, { param: "name" });
  }

  async revoke(name: string): Promise<void> {
    const store = await this.#writableStore();
    if ((await store.find(checkedName(name)))?.isAdmin) {
      const message = `${name} is an administrator's key. Revoke it with "pilotlight keys revoke ${name}".`;
      throw new PilotlightError("admin_required", message);
    }
    if (await store.remove(name)) return;
    throw new PilotlightError("not_found", `There is no key named ${name}. GET /keys lists the keys.`);
  }

  async #writableStore(): Promise<KeyStore> {
    const reason = await this.whyReadOnly();
    if (reason) throw new PilotlightError("admin_required", reason);
    return this.#options.store as KeyStore;
  }
}
