import { PilotlightError } from "../../core/errors.ts";
import type { Artifact } from "../../core/job.ts";
import type { Device } from "../../core/precision.ts";
import type { EncoderInput, EncoderSession, HeadSession } from "../../graph/encoder/encoder-session.ts";
import { STEP_TOKENS } from "../../graph/encoder/pass-size.ts";
import { rowsOf } from "../../graph/weights/rows.ts";
import { type PoolingMode, pool, soleTokenOf } from "../../models/embedding/pooling.ts";
import { type Emit, type Fail, finishEvent, type Submission } from "../base/engine.ts";
import type { KeyId } from "../base/turns.ts";
import { LengthBatcher } from "./length-batcher.ts";

/** An encoder, the pooling of its states, and any layers after that. */
export interface PoolingNetwork {
  encoder: EncoderSession;
  /** By default the CPU. */
  device?: Device;
  /** Of a token's state. */
  width: number;
  pooling: PoolingMode[];
  head?: HeadSession;
}

export interface PooledInput extends EncoderInput {
  /** The first token that is pooled. */
  poolingStart?: number;
}

/** A job whose choices are each a list of windows, and how their outputs become the choice's result. */
export interface PoolingJob<Window> {
  choices: Window[][];
  /** Adds a window's output to those that have come so far. They come in any order. */
  merge(merged: number[] | undefined, output: number[], window: Window): number[];
  resultOf(merged: number[], windowCount: number): Artifact["value"];
  ignored?: string[];
}

type Task = PooledInput & { onOutput(output: number[]): void };

/** What embedding and reranking share: one pass over each window of each input, in batches across jobs. */
export abstract class PoolingEngine<Window extends PooledInput> {
  readonly #network: PoolingNetwork;
  readonly #batcher: LengthBatcher<Task>;

  constructor(network: PoolingNetwork) {
    this.#network = network;
    this.#batcher = new LengthBatcher(STEP_TOKENS[network.device ?? "cpu"]);
  }

  get idle(): boolean {
    return this.#batcher.isEmpty;
  }

  submit({ choices, merge, resultOf, ignored }: PoolingJob<Window>, emit: Emit, fail: Fail, keyId?: KeyId): Submission {
    const { pooling } = this.#network;
    let hasFailed = false;
    const tasks = choices.flatMap((windows, choice) => {
      let merged: number[] | undefined;
      let left = windows.length;
      return windows.map((window) => ({
        ...window,
        soleToken: soleTokenOf(pooling, window.tokens.length, window.poolingStart),
        onOutput(output: number[]) {
          if (hasFailed) return;
          if (!output.every(Number.isFinite)) {
            hasFailed = true;
            cancel();
            return fail(notFinite(choice));
          }
          merged = merge(merged, output, window);
          if (--left > 0) return;
          emit({ type: "artifact", choice, value: resultOf(merged, windows.length) });
          emit(finishEvent(choice));
        },
      }));
    });
    const promptTokens = tasks.reduce((sum, { tokens }) => sum + tokens.length, 0);
    const cancel = this.#batcher.add(tasks, keyId);
    return { promptTokens, ignored, cancel };
  }

  async step(): Promise<void> {
    const { encoder, width, pooling, head } = this.#network;
    const batch = this.#batcher.next();
    const states = await encoder(batch);
    const pooled = batch.map(({ poolingStart }, index) => pool(rowsOf(states[index], width), pooling, poolingStart));
    for (const [index, output] of (head?.(pooled) ?? pooled).entries()) batch[index].onOutput(output);
  }
}

/** JSON would give such numbers as null, and base64 would pass them on unnoticed. */
function notFinite(index: number): PilotlightError {
  const message = `The model's result for input ${index} is not finite. If it overflows a GPU's fp16, use --device cpu.`;
  return new PilotlightError("unsupported_model", message);
}
