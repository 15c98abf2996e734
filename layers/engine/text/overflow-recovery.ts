// A model's config seldom says that it overflows fp16, and it may do so for a few prompts only. So one that does is
// compiled again with wider activations, while its requests wait.

import { messageOf } from "../../core/errors.ts";
import type { DecoderSession } from "../../graph/decoder/decoder-session.ts";
import type { Activations } from "../../graph/target.ts";
import type { Footprint } from "../load/footprint.ts";
import type { CompiledGraph } from "../load/graph-cache.ts";
import type { LoadContext, LoadOptions } from "../load/load-context.ts";

/** How a decoder was loaded. */
export interface DecoderLoader {
  /** That of its whole process, with any draft model and vision encoder. */
  footprint: Footprint;
  /** The part of the footprint's weights that a wider graph replaces. */
  graphBytes: number;
  find(context: LoadContext): Promise<CompiledGraph>;
  check(options: LoadOptions): Promise<void>;
  open(folder: string, options: LoadOptions): Promise<DecoderSession>;
}

/** A session with an empty KV cache, of the same size as that of the one that it replaces. */
export interface Reopened {
  session: DecoderSession;
  fingerprint: string;
  /** Whether what overflowed is worth another try. */
  isWider: boolean;
}

export type Recover = () => Promise<Reopened>;

/** Gives the function that reopens a decoder once its session is closed. Each wider type is tried once. */
export function overflowRecovery(context: LoadContext, loader: DecoderLoader): Recover {
  let { options } = context;
  const untried: Activations[] = options.hasBfloat16 ? ["bfloat16", "float32"] : ["float32"];
  const warn = (message: string) => context.hooks.request({ kind: "warning", message });

  async function reopen(tried: LoadOptions): Promise<Reopened> {
    const compiled = await loader.find({ ...context, options: tried });
    const isWider = tried !== options;
    // The narrow graph asks too, which gives back what was reserved for a wider one that then failed.
    const weightsBytes = loader.footprint.weightsBytes - loader.graphBytes + compiled.sizeBytes;
    await context.hooks.request({ kind: "resize", footprint: { ...loader.footprint, weightsBytes } });
    if (isWider) await loader.check(tried);
    const session = await compiled.open((folder) => loader.open(folder, tried));
    options = tried;
    return { session, fingerprint: compiled.fingerprint, isWider };
  }

  return async () => {
    for (const activations of options.activations ? [] : untried.splice(0)) {
      await warn(`the model overflowed fp16, and is compiled again for ${activations}`);
      try {
        return await reopen({ ...options, activations });
      } catch (error) {
        await warn(`the model cannot run in ${activations}: ${messageOf(error)}`);
      }
    }
    return reopen(options);
  };
}
