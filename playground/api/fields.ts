// The parameters that a user types, and what is wrong with them, in plain words.

import { LIMITS } from "../../layers/core/limits.ts";

/** One of a request's fields, under its name in the API. */
export type Field = { name: string; label: string; placeholder?: string; initial?: string } & (
  | { kind: "paragraph" }
  | { kind: "line"; format?: { pattern: RegExp; fix: string } }
  | NumberField
  /** Labels by their values. */
  | { kind: "select"; options: Record<string, string> }
  | { kind: "json"; example: object; toParam(json: object): unknown }
);

interface NumberField {
  kind: "number";
  min?: number;
  max?: number;
  integer?: boolean;
}

export type Params = Record<string, unknown>;

const SEED: Field = { name: "seed", label: "Seed", kind: "number", integer: true, placeholder: "Random" };

export const MAX_TOKENS: Field = { name: "max_tokens", label: "Max tokens", kind: "number", min: 1, integer: true };

export const SAMPLING_FIELDS: Field[] = [
  // Many small models name no temperature, and ramble at the API's default of 1.
  { name: "temperature", label: "Temperature", kind: "number", min: 0, max: 2, initial: "0.6" },
  { name: "top_p", label: "Top p", kind: "number", min: 0, max: 1 },
  SEED,
];

const SIZE = { pattern: /^(auto|[1-9]\d*x[1-9]\d*)$/, fix: "Give a width and a height, as in 512x512." };

export const DIFFUSION_FIELDS: Field[] = [
  { name: "negative_prompt", label: "Negative prompt", kind: "paragraph", placeholder: "What to leave out" },
  { name: "size", label: "Size", kind: "line", placeholder: "Such as 512x512", format: SIZE },
  { name: "num_inference_steps", label: "Steps", kind: "number", min: 1, max: LIMITS.diffusionSteps, integer: true },
  { name: "guidance_scale", label: "Guidance", kind: "number", min: 0, max: 100 },
  SEED,
];

/** What is left blank is not sent, so the model's own default holds. `problems` are by the field's name. */
export function parseFields(fields: Field[], texts: Record<string, string>) {
  const params: Params = {};
  const problems: Record<string, string> = {};
  for (const field of fields) {
    try {
      if (texts[field.name].trim()) params[field.name] = parseField(field, texts[field.name]);
    } catch (error) {
      problems[field.name] = (error as Error).message;
    }
  }
  return { params, problems };
}

function parseField(field: Field, text: string): unknown {
  if (field.kind === "paragraph") return text;
  if (field.kind === "number") return parseNumber(field, text);
  if (field.kind === "json") return field.toParam(parseJson(text));
  if (field.kind === "line" && field.format?.pattern.test(text.trim()) === false) throw new Error(field.format.fix);
  return text.trim();
}

function parseNumber({ min, max, integer }: NumberField, text: string): number {
  // In many languages a phone's keypad has only a decimal comma.
  const value = Number(integer ? text : text.replace(",", "."));
  const isNumber = integer ? Number.isSafeInteger(value) : Number.isFinite(value);
  if (isNumber && value >= (min ?? value) && value <= (max ?? value)) return value;

  const words = integer ? "Use a whole number" : "Use a number";
  if (min === undefined) throw new Error(`${words}.`);
  throw new Error(max === undefined ? `${words} of ${min} or more.` : `${words} from ${min} to ${max}.`);
}

function parseJson(text: string): object {
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch (error) {
    // Each browser words its message in its own way, and not all give the line.
    const line = (error as Error).message.match(/\bline \d+/);
    throw new Error(`This is not JSON${line ? `: look at ${line[0]}` : ""}.`);
  }
  if (typeof json !== "object" || json === null) throw new Error("Use a JSON object.");
  return json;
}

const BOUNDS: Record<string, string> = { "<=": "at most", ">=": "at least", "<": "less than", ">": "more than" };

/** The server's refusal of `param`, without the field's name in the API, and without its validator's own phrases. */
export function inPlainWords(message: string, param: string): string {
  if (!message.startsWith(`${param}: `)) return message;
  const problem = message
    .slice(`${param}: `.length)
    .replace(/^Too \w+: expected \w+ to \w+ ([<>]=?)/, (_, sign) => `Use ${BOUNDS[sign]} `)
    .replace(/^Invalid input: expected \w+, received undefined/, "This is missing")
    .replace(/^Invalid \w+: expected/, "Expected");
  // In a field that holds JSON, the rest of the path says where.
  const place = param.replace(/^\w+\.?/, "");
  return place ? `At ${place}: ${problem}` : problem;
}
