// CLIP takes 77 tokens. A longer prompt is not truncated: it is encoded in windows of that length.

import type { ModelFiles } from "../../core/model-source.ts";
import { damaged } from "../../formats/model-files.ts";
import type { CopyingSession, Floats } from "../../graph/runtime.ts";
import { rowsOf } from "../../graph/weights/rows.ts";
import type { ClipModel } from "../../models/diffusion/clip.ts";
import { type PromptParam, promptTokens } from "../diffusion/prompt.ts";
import { readTokenizerConfig } from "../tokenizer/convert/tokenizer-config.ts";
import { Tokenizer } from "../tokenizer/tokenizer.ts";

/** Each window has its own BOS and EOS. */
const SPECIAL_TOKENS = 2;

/** Enough for 9,600 tokens, which is more than the 32,000 characters of English that OpenAI takes. */
const MAX_WINDOWS = 128;

const capacityOf = ({ contextTokens }: ClipModel) => contextTokens - SPECIAL_TOKENS;

export interface PromptEmbeds {
  /** For each token, the hidden states of every text encoder side by side. */
  states: Floats;
  /** XL's pooled embedding of the whole prompt. Empty for other models. */
  pooled: Float32Array;
}

export interface TextEncoder {
  tokenizer: Tokenizer;
  padToken: number;
  model: ClipModel;
  session: CopyingSession;
}

export async function loadClipTokenizer(files: ModelFiles) {
  const tokenizer = await Tokenizer.load(files);
  const padToken = tokenizer.idOf((await readTokenizerConfig(files)).pad_token?.content ?? "<|endoftext|>");
  if (padToken === undefined) throw damaged("tokenizer", "lacks its padding token");
  return { tokenizer, padToken };
}

/** A prompt's tokens for each encoder, with BOS and EOS. */
export function tokenize(encoders: TextEncoder[], param: PromptParam, text: string): number[][] {
  return encoders.map(({ tokenizer, model }) => {
    const contextTokens = MAX_WINDOWS * capacityOf(model) + SPECIAL_TOKENS;
    return promptTokens(tokenizer, { ...model, contextTokens }, param, text);
  });
}

/** How many windows a prompt takes, in the encoder that needs the most. */
export function windowCount(encoders: TextEncoder[], tokenized: number[][]): number {
  const windows = encoders.map(({ model }, index) => (tokenized[index].length - SPECIAL_TOKENS) / capacityOf(model));
  return Math.ceil(Math.max(1, ...windows));
}

/** A window past the prompt's end is encoded as an empty prompt. */
export function encodeWindow(encoders: TextEncoder[], tokenized: number[][], window: number): PromptEmbeds {
  let pooled: Float32Array = new Float32Array();
  const statesByEncoder = encoders.map(({ model, session, padToken }, index) => {
    const tokens = tokenized[index];
    const content = tokens.slice(1, -1).slice(window * capacityOf(model), (window + 1) * capacityOf(model));
    const data = new Int32Array(model.contextTokens).fill(padToken);
    data.set([tokens[0], ...content, ...tokens.slice(-1)]);
    const { states, projected } = session({ tokens: { data, shape: [data.length] } });
    if (projected) pooled = rowsOf(projected.data, projected.shape[1])[Math.max(0, model.pooledIndex([...data]))];
    return rowsOf(states.data, states.shape[1]);
  });
  const rows = statesByEncoder[0].map((_, token) => joined(statesByEncoder.map((states) => states[token])));
  return { states: { data: joined(rows), shape: [rows.length, rows[0].length] }, pooled };
}

/** The UNet attends to every window's states. XL takes a single pooled embedding, which is the first window's. */
export function concatenate(windows: PromptEmbeds[]): PromptEmbeds {
  const [{ states, pooled }] = windows;
  const data = joined(windows.map((window) => window.states.data));
  return { states: { data, shape: [windows.length * states.shape[0], states.shape[1]] }, pooled };
}

export function zerosLike({ states, pooled }: PromptEmbeds): PromptEmbeds {
  return { states: { ...states, data: new Float32Array(states.data.length) }, pooled: new Float32Array(pooled.length) };
}

function joined(parts: Float32Array[]): Float32Array {
  const data = new Float32Array(parts.reduce((sum, { length }) => sum + length, 0));
  let offset = 0;
  for (const part of parts) {
    data.set(part, offset);
    offset += part.length;
  }
  return data;
}
