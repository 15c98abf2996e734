import { createStore, delMany, getMany, set, type UseStore, values } from "idb-keyval";
import { newId } from "../api/id.ts";
import { unsavedWork } from "./unsaved-work.ts";

export interface Stored {
  id: string;
  /** In milliseconds since 1970. */
  createdAt: number;
}

export function newRecord(): Stored {
  return { id: newId(), createdAt: Date.now() };
}

const CHECKPOINT_MS = 500;

/**
 * Records in IndexedDB, with a copy in memory that the page shows. It sends `change` events.
 * Each record is written alone, so the browser's tabs never overwrite each other's, and each tells the others.
 */
export class Collection<Item extends Stored> extends EventTarget {
  /** The oldest first. */
  items: Item[] = [];
  isLoaded = false;
  /** The latest state of the item that is being streamed. `items` stays the same meanwhile, and need not be redrawn. */
  streaming: Item | undefined;
  readonly #byId = new Map<string, Item>();
  readonly #store: UseStore;
  readonly #channel: BroadcastChannel;
  #checkpoint: number | undefined;

  constructor(name: string) {
    super();
    this.#store = createStore(name, "items");
    this.#channel = new BroadcastChannel(name);
    this.#channel.onmessage = ({ data: ids }) => this.#reread(ids);
    void this.#load();
  }

  /** Stops following the browser's other tabs. A request that is ending may still write. */
  detach(): void {
    this.#channel.onmessage = null;
  }

  get(id: string): Item | undefined {
    return id === this.streaming?.id ? this.streaming : this.#byId.get(id);
  }

  add(item: Item): void {
    this.#byId.set(item.id, item);
    this.#changed();
    void this.#write(item.id);
  }

  /** An item that has been deleted meanwhile stays so. */
  update(item: Item): void {
    if (item.id === this.streaming?.id) this.streaming = undefined;
    if (this.#byId.has(item.id)) this.add(item);
  }

  /** As `update`, for an item that changes with every token. It is written now and then, until an `update` ends it. */
  stream(item: Item): void {
    if (!this.#byId.has(item.id)) return;
    this.streaming = item;
    this.dispatchEvent(new Event("change"));
    this.#checkpoint ??= setTimeout(() => {
      this.#checkpoint = undefined;
      if (this.streaming) void this.#write(this.streaming.id);
    }, CHECKPOINT_MS);
  }

  async delete(items: Stored[]): Promise<void> {
    const ids = items.map(({ id }) => id);
    for (const id of ids) this.#forget(id);
    this.#changed();
    try {
      await delMany(ids, this.#store);
      this.#channel.postMessage(ids);
      // There may be room now.
      unsavedWork.retry();
    } catch {
      // Storage that is blocked holds nothing to delete.
    }
  }

  async #load(): Promise<void> {
    try {
      for (const item of await values<Item>(this.#store)) if (!this.#byId.has(item.id)) this.#byId.set(item.id, item);
    } catch {
      // The first write fails too, and reports it.
    }
    this.isLoaded = true;
    this.#changed();
  }

  async #write(id: string): Promise<void> {
    try {
      await set(id, this.get(id), this.#store);
      unsavedWork.delete(id);
      this.#channel.postMessage([id]);
    } catch {
      if (this.#byId.has(id)) unsavedWork.add(id, () => this.#write(id));
    }
  }

  async #reread(ids: string[]): Promise<void> {
    for (const [index, item] of (await getMany<Item | undefined>(ids, this.#store)).entries()) {
      if (!item) this.#forget(ids[index]);
      else if (!unsavedWork.has(item.id)) this.#byId.set(item.id, item);
    }
    this.#changed();
  }

  #forget(id: string): void {
    this.#byId.delete(id);
    unsavedWork.delete(id);
    if (id === this.streaming?.id) this.streaming = undefined;
  }

  #changed(): void {
    this.items = [...this.#byId.values()].sort((a, b) => a.createdAt - b.createdAt);
    this.dispatchEvent(new Event("change"));
  }
}
