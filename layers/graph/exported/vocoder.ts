// A VITS voice ends in a vocoder: convolutions that turn frames into samples, and take most of its time. They have so few
// channels that the runtime's fastest kernel gives each item of a batch to one thread. But a sample depends only on the
// frames near it, so a sentence can go through as a batch of windows that overlap, and come out the same.

import type { Floats } from "../runtime.ts";
import { convolvesLine } from "./planar.ts";
import { floatPort, integersOf, type ShippedGraph, type ShippedNode } from "./shipped-graph.ts";

/** What treats every place alike. PyTorch exports the last one to give the samples another axis. */
const POINTWISE = ["Add", "Div", "LeakyRelu", "Tanh", "Unsqueeze"];

/** With fewer of its own, a window would spend too much of its work on the overlap. */
const LEAST_WINDOW_FRAMES = 40;

export interface Halves {
  /** From the voice's inputs to frames. */
  front: ShippedGraph;
  vocoder: ShippedGraph;
  /** How far to either side the frames that affect a sample may lie. */
  reachFrames: number;
}

/** A value of the vocoder: how many places it has for each frame, and how many frames away it looks. */
interface Field {
  rate: number;
  reach: number;
}

/** Cuts a graph before its first upsampling. Nothing, unless all that follows is convolutions. */
export function halvesOf({ nodes, initializers, inputs, outputs }: ShippedGraph): Halves | undefined {
  const frames = nodes.find(({ type }) => type === "ConvTranspose")?.inputs[0];
  if (frames === undefined) return undefined;
  const constantNodes = nodes.filter(({ type }) => type === "Constant");
  const constants = new Set([
    ...initializers.map(({ name }) => name),
    ...constantNodes.flatMap((node) => node.outputs),
  ]);

  const fields = new Map<string, Field>([[frames, { rate: 1, reach: 0 }]]);
  for (const node of nodes) {
    const sources = node.inputs.flatMap((name) => fields.get(name) ?? []);
    if (sources.length === 0) continue;
    const field = fieldAfter(node, { rate: sources[0].rate, reach: Math.max(...sources.map(({ reach }) => reach)) });
    if (!field || !node.inputs.every((name) => fields.has(name) || constants.has(name))) return undefined;
    fields.set(node.outputs[0], field);
  }
  const samples = fields.get(outputs[0].name);
  if (!samples) return undefined;

  const late = new Set(nodes.filter((node) => node.inputs.some((name) => fields.has(name))));
  const used = new Set([...late].flatMap((node) => node.inputs));
  return {
    front: { nodes: nodes.filter((node) => !late.has(node)), initializers, inputs, outputs: [floatPort(frames)] },
    vocoder: {
      nodes: [...constantNodes.filter((node) => used.has(node.outputs[0])), ...late],
      initializers: initializers.filter(({ name }) => used.has(name)),
      inputs: [floatPort(frames)],
      outputs: [floatPort(outputs[0].name)],
    },
    reachFrames: Math.ceil(samples.reach),
  };
}

/** Nothing, unless the node gives a whole number of places for each that it takes, from those nearby. */
function fieldAfter(node: ShippedNode, { rate, reach }: Field): Field | undefined {
  if (POINTWISE.includes(node.type)) return { rate, reach };
  if (!convolvesLine(node)) return undefined;
  const first = (name: string, otherwise: number) => integersOf(node, name)[0] ?? otherwise;
  const [stride, span] = [first("strides", 1), (first("kernel_shape", 1) - 1) * first("dilations", 1) + 1];
  const [before = 0, after = 0] = integersOf(node, "pads");
  const upsamples = node.type === "ConvTranspose";
  if (before + after - first("output_padding", 0) !== span - stride || (!upsamples && stride !== 1)) return undefined;
  return { rate: rate * stride, reach: reach + Math.ceil(Math.max(before, after) / stride) / rate };
}

/** Runs a vocoder on one sentence's frames, as a batch of at most this many windows. */
export function inWindows(vocode: (windows: Floats) => Float32Array, reachFrames: number, most: number) {
  return ({ data, shape: [, channels, length] }: Floats): Float32Array => {
    const count = Math.max(1, Math.min(most, Math.floor(length / LEAST_WINDOW_FRAMES)));
    const step = Math.ceil(length / count);
    const size = Math.min(length, step + 2 * reachFrames);
    // The first and the last keep to the sentence's own ends, where the convolutions pad.
    const starts = Array.from({ length: count }, (_, index) =>
      Math.max(0, Math.min(index * step - reachFrames, length - size)),
    );

    const windows = new Float32Array(count * channels * size);
    for (const [index, start] of starts.entries()) {
      for (let channel = 0; channel < channels; channel++) {
        const from = channel * length + start;
        windows.set(data.subarray(from, from + size), (index * channels + channel) * size);
      }
    }
    const sounds = vocode({ data: windows, shape: [count, channels, size] });

    const rate = sounds.length / (count * size);
    const samples = new Float32Array(length * rate);
    for (const [index, start] of starts.entries()) {
      const [first, end] = [index, index + 1].map((edge) => Math.min(length, edge * step));
      const offset = index * size - start;
      samples.set(sounds.subarray((offset + first) * rate, (offset + end) * rate), first * rate);
    }
    return samples;
  };
}
