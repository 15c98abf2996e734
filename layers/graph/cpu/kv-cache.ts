import { cacheNames, type DecoderShape } from "../decoder.ts";
import type { Tensors } from "../runtime.ts";
import { BLOCK_TOKENS } from "./paged-attention.ts";

/** How much room the lanes get, over what is needed. Changing it moves all that they hold. */
const ROOM = { ample: 1.25, snug: 1.0625 };

/**
 * The memory behind the numbered blocks, which can change places without their owners knowing.
 *
 * A layer has a lane for each head of its keys and of its values, and a block has the same place in every lane.
 * The graph sees only the lanes. Blocks whose places are past their end lie behind them, each in one piece.
 */
export class KvCache {
  /** The places in a lane. */
  capacity = 0;
  /** Replaced whenever the capacity changes. */
  tensors: Tensors = {};
  readonly #shape: DecoderShape;
  /** The system backs them only where they are written. */
  readonly #layers: Float32Array[];
  readonly #placeOf: number[];
  readonly #blockAt: number[];
  readonly #lanes: number[];
  /** The numbers in one block of one lane. */
  readonly #tileSize: number;

  constructor(shape: DecoderShape, blockCount: number) {
    this.#shape = shape;
    this.#lanes = [...Array(2 * shape.keyHeads).keys()];
    this.#tileSize = BLOCK_TOKENS * shape.headSize;
    const layerSize = this.#lanes.length * blockCount * this.#tileSize;
    this.#layers = Array.from({ length: shape.layers }, () => new Float32Array(layerSize));
    this.#placeOf = [...Array(blockCount).keys()];
    this.#blockAt = [...this.#placeOf];
  }

  /** Brings these blocks into the lanes. `snug` also shortens the lanes to little more than them. */
  hold(blocks: Set<number>, room: keyof typeof ROOM): void {
    const wanted = Math.min(Math.ceil(ROOM[room] * blocks.size), this.#placeOf.length);
    if (blocks.size > this.capacity || (room === "snug" && wanted < this.capacity)) this.#resize(wanted);

    let place = 0;
    for (const block of blocks) {
      if (this.#placeOf[block] < this.capacity) continue;
      while (blocks.has(this.#blockAt[place])) place++;
      this.#swap(place, this.#placeOf[block]);
    }
  }

  placesOf(blocks: number[]): number[] {
    return blocks.map((block) => this.#placeOf[block]);
  }

  /** Moves these blocks to the first places, in order. It costs nothing for those that are there. */
  bringToFront(blocks: number[]): void {
    for (const [place, block] of blocks.entries()) {
      if (this.#placeOf[block] !== place) this.#swap(place, this.#placeOf[block]);
    }
  }

  copy(from: number, to: number): void {
    for (const [source, target] of this.#tilesAt(this.placesOf([from, to]))) target.set(source);
  }

  #tile(layer: Float32Array, lane: number, place: number, capacity = this.capacity): Float32Array {
    const index = place < capacity ? lane * capacity + place : place * this.#lanes.length + lane;
    return layer.subarray(index * this.#tileSize, (index + 1) * this.#tileSize);
  }

  /** Lane by lane, what these places hold. */
  *#tilesAt(places: number[]): Generator<Float32Array[]> {
    for (const layer of this.#layers) {
      for (const lane of this.#lanes) yield places.map((place) => this.#tile(layer, lane, place));
    }
  }

  #swap(first: number, second: number): void {
    const spare = new Float32Array(this.#tileSize);
    for (const [a, b] of this.#tilesAt([first, second])) {
      spare.set(a);
      a.set(b);
      b.set(spare);
    }
    [this.#blockAt[first], this.#blockAt[second]] = [this.#blockAt[second], this.#blockAt[first]];
    for (const place of [first, second]) this.#placeOf[this.#blockAt[place]] = place;
  }

  /** Every block keeps its place. Those that enter or leave the lanes are set aside while the lanes slide. */
  #resize(capacity: number): void {
    const [before, size] = [this.capacity, this.#tileSize];
    const staying = Math.min(before, capacity);
    const crossing = Array.from({ length: Math.abs(capacity - before) }, (_, index) => staying + index);
    const tiles = crossing.flatMap((place) =>
      this.#lanes.map((lane) => ({ lane, place, aside: new Float32Array(size) })),
    );

    for (const layer of this.#layers) {
      for (const { lane, place, aside } of tiles) aside.set(this.#tile(layer, lane, place, before));
      for (const lane of capacity > before ? this.#lanes.toReversed() : this.#lanes) {
        layer.copyWithin(lane * capacity * size, lane * before * size, (lane * before + staying) * size);
      }
      for (const { lane, place, aside } of tiles) this.#tile(layer, lane, place, capacity).set(aside);
    }
    this.capacity = capacity;
    this.tensors = this.#views();
  }

  #views(): Tensors {
    const { keyHeads, headSize } = this.#shape;
    const shape = [1, keyHeads, this.capacity * BLOCK_TOKENS, headSize];
    const size = keyHeads * this.capacity * this.#tileSize;
    const views = this.#layers.flatMap((layer, index) =>
      cacheNames(index).map((name, half) => [name, { data: layer.subarray(half * size, (half + 1) * size), shape }]),
    );
    return Object.fromEntries(views);
  }
}
