import protobuf from "protobufjs";

/** The part of the ONNX protobuf schema that we write. The field numbers are the standard's. */
const SCHEMA = `
  syntax = "proto2";
  message Model { optional int64 irVersion = 1; optional Graph graph = 7; repeated Opset opsets = 8; }
  message Opset { optional string domain = 1; optional int64 version = 2; }
  message Graph {
    repeated Node nodes = 1; optional string name = 2; repeated Tensor initializers = 5;
    repeated Port inputs = 11; repeated Port outputs = 12;
  }
  message Node {
    repeated string inputs = 1; repeated string outputs = 2; optional string name = 3;
    optional string type = 4; repeated Attribute attributes = 5; optional string domain = 7;
  }
  message Attribute {
    optional string name = 1; optional float float = 2; optional int64 int = 3;
    optional bytes string = 4; optional Graph graph = 6; repeated int64 ints = 8; optional int32 type = 20;
  }
  message Tensor {
    repeated int64 shape = 1; optional int32 type = 2; optional string name = 8;
    optional bytes data = 9; repeated Entry external = 13; optional int32 location = 14;
  }
  message Entry { optional string key = 1; optional string value = 2; }
  message Port { optional string name = 1; optional Type type = 2; }
  message Type { optional TensorType tensor = 1; optional SequenceType sequence = 4; }
  message SequenceType { optional Type element = 1; }
  message TensorType { optional int32 element = 1; optional Shape shape = 2; }
  message Shape { repeated Dimension dimensions = 1; }
  message Dimension { optional int64 size = 1; optional string symbol = 2; }
`;

const IR_VERSION = 11;

export const ELEMENT_TYPES = {
  float32: { id: 1, bytes: 4 },
  uint8: { id: 2, bytes: 1 },
  int8: { id: 3, bytes: 1 },
  int32: { id: 6, bytes: 4 },
  int64: { id: 7, bytes: 8 },
  bool: { id: 9, bytes: 1 },
  float16: { id: 10, bytes: 2 },
} as const;

export type ElementType = keyof typeof ELEMENT_TYPES;

/** A bare number is an integer: ONNX tells 1 from 1.0, and JavaScript does not. */
export type Attribute = number | number[] | string | { float: number } | Graph;

export interface Node {
  /** `Gather`, or with its domain, `com.microsoft.MatMulNBits`. */
  operator: string;
  inputs: string[];
  outputs: string[];
  attributes: Record<string, Attribute>;
}

/** A graph's input or output: ONNX's `ValueInfoProto`. */
export interface Port {
  name: string;
  type: ElementType;
  /** A string is a symbolic dimension, which may change from run to run. */
  shape?: (number | string)[];
  /** Whether it is an ONNX sequence of such tensors. */
  sequence?: boolean;
}

export interface Initializer {
  name: string;
  type: ElementType;
  shape: number[];
  data: Uint8Array | { location: string; offset: number; length: number };
}

export interface Graph {
  nodes: Node[];
  initializers: Initializer[];
  inputs: Port[];
  outputs: Port[];
}

export function encodeModel(graph: Graph, opset: number): Uint8Array {
  const opsets = [
    { domain: "", version: opset },
    { domain: "com.microsoft", version: 1 },
    { domain: "pilotlight", version: 1 },
  ];
  const model = { irVersion: IR_VERSION, opsets, graph: graphMessage(graph) };
  return modelType().encode(model).finish();
}

/** Bytes that add initializers to an encoded model when appended to it, since protobuf merges repeated messages. */
export function encodeExtraInitializers(initializers: Initializer[]): Uint8Array {
  const model = { graph: { initializers: initializers.map(tensorMessage) } };
  return modelType().encode(model).finish();
}

let parsedModelType: protobuf.Type | undefined;

/** Parsed once, at first use: that takes longer than encoding a small graph. */
export function modelType(): protobuf.Type {
  parsedModelType ??= protobuf.parse(SCHEMA).root.lookupType("Model");
  return parsedModelType;
}

function graphMessage({ nodes, initializers, inputs, outputs }: Graph): object {
  return {
    name: "pilotlight",
    nodes: nodes.map(nodeMessage),
    initializers: initializers.map(tensorMessage),
    inputs: inputs.map(portMessage),
    outputs: outputs.map(portMessage),
  };
}

function nodeMessage({ operator, inputs, outputs, attributes }: Node): object {
  const path = operator.split(".");
  return {
    name: outputs[0],
    type: path.at(-1),
    domain: path.slice(0, -1).join("."),
    inputs,
    outputs,
    attributes: Object.entries(attributes).map(([name, value]) => attributeMessage(name, value)),
  };
}

function attributeMessage(name: string, value: Attribute): object {
  if (typeof value === "number") return { name, type: 2, int: value };
  if (typeof value === "string") return { name, type: 3, string: Buffer.from(value) };
  if (Array.isArray(value)) return { name, type: 7, ints: value };
  if ("float" in value) return { name, type: 1, float: value.float };
  return { name, type: 5, graph: graphMessage(value) };
}

export function tensorMessage({ name, type, shape, data }: Initializer): object {
  const tensor = { name, shape, type: ELEMENT_TYPES[type].id };
  if (data instanceof Uint8Array) return { ...tensor, data };
  const external = Object.entries(data).map(([key, value]) => ({ key, value: String(value) }));
  return { ...tensor, external, location: 1 };
}

export function portMessage({ name, type, shape, sequence }: Port): object {
  const dimensions = shape?.map((size) => (typeof size === "string" ? { symbol: size } : { size }));
  const element = { tensor: { element: ELEMENT_TYPES[type].id, shape: dimensions && { dimensions } } };
  return { name, type: sequence ? { sequence: { element } } : element };
}
