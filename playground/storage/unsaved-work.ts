/** The work that is only in memory, since the browser refused to store it. It sends `change` events. */
class UnsavedWork extends EventTarget {
  readonly #writes = new Map<string, () => unknown>();

  get isEmpty(): boolean {
    return this.#writes.size === 0;
  }

  has(key: string): boolean {
    return this.#writes.has(key);
  }

  add(key: string, write: () => unknown): void {
    this.#writes.set(key, write);
    this.dispatchEvent(new Event("change"));
  }

  delete(key: string): void {
    if (this.#writes.delete(key)) this.dispatchEvent(new Event("change"));
  }

  retry(): void {
    for (const write of [...this.#writes.values()]) write();
  }
}

/** There is one for the page, as there is one quota. */
export const unsavedWork = new UnsavedWork();
