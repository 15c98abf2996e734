import type { OnnxValue } from "onnxruntime-node";

// ONNX Runtime sends telemetry unless this is set before it loads, hence the dynamic import.
process.env.ORT_DISABLE_TELEMETRY = "1";
// The public InferenceSession validates and rewraps each of a step's 130 tensors, so we call its native binding.
const { binding, initOrt } = await import("onnxruntime-node/dist/binding.js");

export interface Tensor {
  data: Int32Array | BigInt64Array | Float32Array | Uint16Array | Uint8Array;
  shape: number[];
}

export type Tensors = Record<string, Tensor>;

export type NativeSession = InstanceType<typeof binding.InferenceSession>;

export const SESSION_OPTIONS = {
  // The builder emits fused operators itself, so the optimizer would only slow down loading.
  graphOptimizationLevel: "disabled",
  // Shapes change with every forward pass, and a memory plan would be cached for each.
  enableMemPattern: false,
  logSeverityLevel: 4,
} as const;

export const startRuntime: () => void = initOrt;

export function newSession(): NativeSession {
  startRuntime();
  return new binding.InferenceSession();
}

export interface Floats {
  data: Float32Array;
  shape: number[];
}

/** Runs a stateless graph synchronously, and returns copies of its outputs. */
export type CopyingSession = (inputs: Tensors) => Record<string, Floats>;

export function asCopyingSession(session: NativeSession): CopyingSession {
  const fetches = Object.fromEntries(session.outputMetadata.map(({ name }) => [name, null]));
  return (inputs) => {
    const outputs = Object.entries(session.run(feedsOf(inputs), fetches, {}));
    return Object.fromEntries(
      outputs.map(([name, { data, dims }]) => [name, { data: data as Float32Array, shape: [...dims] }]),
    );
  };
}

export function list(values: number[]): Tensor {
  return { data: Int32Array.from(values), shape: [values.length] };
}

export function feedsOf(inputs: Tensors): Record<string, OnnxValue> {
  return Object.fromEntries(Object.entries(inputs).map(([name, tensor]) => [name, nativeOf(tensor)]));
}

/** A plain object with just the tensor fields that the native binding reads. */
export function nativeOf({ data, shape }: Tensor): OnnxValue {
  return { type: typeOf(data), data, dims: shape, location: "cpu" } as unknown as OnnxValue;
}

function typeOf(data: Tensor["data"]): OnnxValue["type"] {
  if (data instanceof Float32Array) return "float32";
  if (data instanceof Int32Array) return "int32";
  return data instanceof BigInt64Array ? "int64" : "bool";
}

/** The first line of an ONNX Runtime error, without the source file and function that it starts with. */
export function summarizeOrtError(message: string): string {
  const [line] = message.trim().split("\n");
  return line.replace(/^.*(was false\.|\[ONNXRuntimeError\] : \d+ : \w+ :) /, "").replace(/\.?\s*$/, ".");
}
