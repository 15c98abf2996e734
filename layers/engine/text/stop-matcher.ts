/**
 * Passes text through until a stop string is complete, holding back whatever could be the start of one.
 * How the text is cut into pieces never changes the result.
 */
export class StopMatcher {
  stopped = false;
  readonly #stops: string[];
  #held = "";

  constructor(stops: string[]) {
    this.#stops = stops;
  }

  /** Returns the text that is now certain to come before any stop. */
  push(piece: string): string {
    if (this.stopped) return "";
    const text = this.#held + piece;
    const match = this.#firstCompleted(text);
    this.stopped = match !== undefined;
    const end = match ?? this.#firstPossible(text);
    this.#held = this.stopped ? "" : text.slice(end);
    return text.slice(0, end);
  }

  /** At the end of the text, what was held back turns out to be no stop. */
  flush(): string {
    const held = this.#held;
    this.#held = "";
    return held;
  }

  /** The start of the stop that ends soonest; of two that end together, the longer. */
  #firstCompleted(text: string): number | undefined {
    const matches = this.#stops
      .map((stop) => ({ start: text.indexOf(stop), length: stop.length }))
      .filter(({ start }) => start >= 0)
      .sort((a, b) => a.start + a.length - (b.start + b.length) || a.start - b.start);
    return matches[0]?.start;
  }

  #firstPossible(text: string): number {
    for (let start = 0; start < text.length; start++) {
      const tail = text.slice(start);
      if (this.#stops.some((stop) => stop.startsWith(tail))) return start;
    }
    return text.length;
  }
}
