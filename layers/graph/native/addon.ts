// Our own CPU kernels: see kernels/ for their source. They are prebuilt, so that installing needs no compiler.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import type { Tensor } from "../runtime.ts";

/** An opaque handle. The session is freed with it. */
type Session = object;

interface Addon {
  /** Opens a graph with the ONNX Runtime that the binding has loaded. 0 threads are one for each core. */
  open(path: string, threads: number): Session;
  /** The first `inputCount` tensors are read, and the rest are filled in place. */
  run(session: Session, names: string[], tensors: Tensor[], inputCount: number): void;
  /** Fills and returns `matrix`, on a thread of libuv's pool. Until then, neither array may change. */
  quantize(values: Float32Array, matrix: Uint8Array, inputs: number, bits: number): Promise<Uint8Array>;
}

const AVX2 = ["avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"];
const AVX512 = [...AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512_vnni"];

/** The builds, fastest first, with the flags that each needs. They read the same graphs, and give the same results. */
const BUILDS = { avx512: AVX512, avx2: AVX2 };
export type Build = keyof typeof BUILDS;

export function runnableBuilds(): Build[] {
  if (process.platform !== "linux" || process.arch !== "x64") return [];
  const flags = /^flags\s*:(.*)$/m.exec(readFileSync("/proc/cpuinfo", "utf8"))?.[1].split(" ") ?? [];
  return (Object.keys(BUILDS) as Build[]).filter((build) => BUILDS[build].every((flag) => flags.includes(flag)));
}

let builds: Build[] | undefined;

export function fastestBuild(): Build | undefined {
  builds ??= runnableBuilds();
  return builds.at(0);
}

export function loadAddon(build = fastestBuild()): Addon {
  if (!build) throw new Error("The kernels need Linux on a processor with AVX2.");
  return createRequire(import.meta.url)(`#kernels/${build}`);
}
