import { type FileHandle, open, writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import pLimit from "p-limit";
import { NotDownloaded } from "../../formats/downloading-files.ts";
import { writeAt } from "../../system/write-at.ts";
import { elementCount } from "../weights/weight.ts";
import {
  type Attribute,
  ELEMENT_TYPES,
  type ElementType,
  encodeModel,
  type Graph,
  type Node,
  type Port,
} from "./onnx.ts";

/** Part of the key of every cached graph. A test fails if a compiled graph changes and this is not raised. */
export const BUILDER_VERSION = 13;

export const GRAPH_FILE = "graph.onnx";
export const WEIGHTS_FILE = "weights.bin";

/** Page-aligned tensors let ONNX Runtime mmap each one, and unmap it once it is prepacked. */
const PAGE_BYTES = 4096;

/** Each stream holds a chunk, or at worst its matrix. One thread decodes for them all, and could not feed more. */
const STREAMS_AT_ONCE = Math.min(availableParallelism() + 1, 12);

/** The name of a tensor in the graph. */
export type Value = string;

/** Yields the next chunk of each of several tensors. Streams run side by side, in any order, and may be started over. */
type ChunkStream = () => AsyncIterable<NodeJS.ArrayBufferView[]>;

interface Stream {
  offsets: number[];
  sizeBytes: number;
  chunks: ChunkStream;
}

/**
 * Builds an ONNX graph with lazy weights. `save` reads them and streams them into an external data file,
 * so neither memory nor protobuf's 2 GB limit bounds the model.
 */
export class GraphBuilder {
  readonly #graph: Graph = { nodes: [], initializers: [], inputs: [], outputs: [] };
  readonly #streams: Stream[] = [];
  readonly #constants = new Set<Value>();
  readonly #opset: number;
  #sizeBytes = 0;
  #nodeCount = 0;

  constructor(opset: number) {
    this.#opset = opset;
  }

  input(port: Port): Value {
    this.#graph.inputs.push(port);
    return port.name;
  }

  /** Makes `value`, which no node may read, an output. It is renamed, since an `Identity` node would copy it. */
  output(port: Port, value: Value): void {
    for (const node of this.#graph.nodes)
      node.outputs = node.outputs.map((name) => (name === value ? port.name : name));
    this.#graph.outputs.push(port);
  }

  op(operator: string, inputs: Value[], attributes: Record<string, Attribute> = {}): Value {
    return this.opWithOutputs(1, operator, inputs, attributes)[0];
  }

  opWithOutputs(count: number, operator: string, inputs: Value[], attributes: Record<string, Attribute> = {}): Value[] {
    const stem = `${operator}/${this.#nodeCount++}`;
    const outputs = Array.from({ length: count }, (_, index) => `${stem}:${index}`);
    this.append({ operator, inputs, outputs, attributes });
    return outputs;
  }

  append(node: Node): void {
    this.#graph.nodes.push(node);
  }

  /** Removes and returns the last node if it is an `operator` that produces `value`, so that it can be fused. */
  popNode(operator: string, value: Value): Node | undefined {
    const newest = this.#graph.nodes.at(-1);
    return newest?.operator === operator && newest.outputs[0] === value ? this.#graph.nodes.pop() : undefined;
  }

  /** An `If` node. Both branches may use any value defined so far. */
  ifElse(condition: Value, whenTrue: () => Value[], whenFalse: () => Value[]): Value[] {
    const branches = { then_branch: this.#branch(whenTrue), else_branch: this.#branch(whenFalse) };
    return this.opWithOutputs(branches.then_branch.outputs.length, "If", [condition], branches);
  }

  #branch(build: () => Value[]): Graph {
    const start = this.#graph.nodes.length;
    const outputs = build().map((name): Port => ({ name, type: "float32" }));
    return { nodes: this.#graph.nodes.splice(start), initializers: [], inputs: [], outputs };
  }

  reshape(value: Value, shape: number[]): Value {
    return this.op("Reshape", [value, this.integers(shape)]);
  }

  cast(value: Value, type: ElementType): Value {
    return this.op("Cast", [value], { to: ELEMENT_TYPES[type].id });
  }

  /** Adds no node if the types are the same. */
  convert(value: Value, from: ElementType, to: ElementType): Value {
    return from === to ? value : this.cast(value, to);
  }

  /** An int64 constant, such as a shape. */
  integers(values: number[]): Value {
    return this.#constant(`[${values}]`, "int64", BigInt64Array.from(values, BigInt));
  }

  /** A float32 constant. It is stored in the graph and not with the weights, so a shape may depend on it. */
  floats(values: number[]): Value {
    return this.#constant(`×[${values}]`, "float32", Float32Array.from(values));
  }

  /** A uint8 constant, such as a zero point. */
  bytes(values: number[]): Value {
    return this.#constant(`bytes[${values}]`, "uint8", Uint8Array.from(values));
  }

  #constant(name: Value, type: ElementType, { length, buffer }: BigInt64Array | Float32Array | Uint8Array): Value {
    if (!this.#constants.has(name)) {
      this.#graph.initializers.push({ name, type, shape: [length], data: new Uint8Array(buffer) });
      this.#constants.add(name);
    }
    return name;
  }

  /** Declares tensors that one pass over a weight produces together, such as its quantized values and scales. */
  weights(tensors: { type: ElementType; shape: number[] }[], chunks: ChunkStream): Value[] {
    const stream: Stream = { offsets: [], sizeBytes: 0, chunks };
    this.#streams.push(stream);
    return tensors.map(({ type, shape }) => {
      const name = `weight/${this.#graph.initializers.length}`;
      const offset = Math.ceil(this.#sizeBytes / PAGE_BYTES) * PAGE_BYTES;
      const length = elementCount(shape) * ELEMENT_TYPES[type].bytes;
      this.#graph.initializers.push({ name, type, shape, data: { location: WEIGHTS_FILE, offset, length } });
      this.#sizeBytes = offset + length;
      stream.offsets.push(offset);
      stream.sizeBytes += length;
      return name;
    });
  }

  /** The size that the weights will have on disk, and roughly in memory. */
  get sizeBytes(): number {
    return this.#sizeBytes;
  }

  async save(folder: string, onProgress: (doneBytes: number) => void = () => {}): Promise<void> {
    const file = await open(join(folder, WEIGHTS_FILE), "w");
    try {
      await writeStreams(file, this.#streams, onProgress);
      await file.sync();
    } finally {
      await file.close();
    }
    await writeFile(join(folder, GRAPH_FILE), encodeModel(this.#graph, this.#opset), { flush: true });
    onProgress(this.#sizeBytes);
  }
}

/** A stream whose tensors are still downloading gives its place to another, since a file's order is not the graph's. */
async function writeStreams(file: FileHandle, streams: Stream[], onProgress: (doneBytes: number) => void) {
  const limit = pLimit(STREAMS_AT_ONCE);
  const failure = new AbortController();
  let doneBytes = 0;

  async function write({ offsets, chunks }: Stream): Promise<void> {
    failure.signal.throwIfAborted();
    const positions = [...offsets];
    try {
      for await (const parts of chunks()) {
        failure.signal.throwIfAborted();
        for (const [index, part] of parts.entries()) {
          await writeAt(file, new Uint8Array(part.buffer, part.byteOffset, part.byteLength), positions[index]);
          positions[index] += part.byteLength;
          doneBytes += part.byteLength;
        }
        onProgress(doneBytes);
      }
    } catch (error) {
      for (const [index, offset] of offsets.entries()) doneBytes -= positions[index] - offset;
      throw error;
    }
  }

  async function writeOnArrival(stream: Stream, earlier?: NotDownloaded): Promise<void> {
    try {
      await limit(write, stream);
    } catch (error) {
      // A weight that remembers its failure would throw the same one for ever.
      if (!(error instanceof NotDownloaded) || error === earlier) return failure.abort(error);
      await error.arrival(failure.signal);
      await writeOnArrival(stream, error);
    }
  }

  // The largest start first, so that none is left to run alone at the end.
  await Promise.all(streams.toSorted((a, b) => b.sizeBytes - a.sizeBytes).map((stream) => writeOnArrival(stream)));
  failure.signal.throwIfAborted();
}
