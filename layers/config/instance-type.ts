// Derives an EC2 instance type's vCPUs, GPUs, memory and quota from its name.

/** Memory for each vCPU, by the name's first letter. Some families have more, and none that we accept has less. */
const GIB_PER_VCPU: Record<string, number> = { c: 2, m: 4, r: 8, g: 4, p: 7 };

/** Each GPU's memory by family, as EC2's DescribeInstanceTypes gives it. A T4 keeps 1 GiB of its 16 for ECC. */
const GPU_MIB: Record<string, number> = {
  g4dn: 15_360,
  g5: 22_888,
  g6: 22_888,
  gr6: 22_888,
  g6e: 45_776,
  g7: 32_768,
  g7e: 98_304,
  p4d: 40_960,
  p4de: 81_920,
  p5: 81_920,
  p5e: 144_384,
  p5en: 144_384,
  "p6-b200": 183_359,
  "p6-b300": 275_040,
};

/** The types that are recommended, cheapest first, with their on-demand prices in us-east-1 in 2026. */
export const DOLLARS_PER_HOUR: Record<string, number> = {
  "g6.xlarge": 0.805,
  "g6e.xlarge": 1.861,
  "g7e.2xlarge": 3.363,
  "g7e.12xlarge": 8.286,
  "g7e.24xlarge": 16.572,
  "g7e.48xlarge": 33.144,
  "p5en.48xlarge": 63.296,
  "p6-b200.48xlarge": 113.933,
};

/** The codes of the vCPU quotas, on demand and for Spot. */
const QUOTAS: Record<string, [string, string]> = { g: ["L-DB2E81BA", "L-3819A6DF"], p: ["L-417A185B", "L-7212CCBC"] };
const STANDARD_QUOTAS = ["L-1216C47A", "L-34B43A08"];
const P5_SPOT_QUOTA = "L-C4BD4855";

export const INSTANCE_TYPE = /^[cmrgp]\d[a-z\d-]*\.(\d*x)?large$/;

export const hasGpu = (type: string): boolean => type[0] in QUOTAS;

/** A `g` right after the generation marks a Graviton. */
export const isArm = (type: string): boolean => /^[a-z]\d+g/.test(type);

export function vcpusOf(type: string): number {
  const [, multiple] = type.match(/\.(\d*)xlarge$/) ?? [];
  return multiple === undefined ? 2 : 4 * Number(multiple || 1);
}

/** In the G families only a few sizes have several GPUs. A P instance has eight, unless it is small. */
export function gpusOf(type: string): number {
  const vcpus = vcpusOf(type);
  if (type[0] === "p") return vcpus < 96 ? 1 : 8;
  if (type.startsWith("g7")) return Math.max(1, Math.floor(vcpus / 24));
  return { 48: 4, 96: 4, 192: 8 }[vcpus] ?? 1;
}

/** Undefined for a family that is newer than the table. */
export function gpuMemoryMibOf(type: string): number | undefined {
  return GPU_MIB[type.split(".")[0]];
}

export function leastMemoryGibOf(type: string): number {
  return vcpusOf(type) * GIB_PER_VCPU[type[0]];
}

export function quotaCodeOf(type: string, { spot }: { spot: boolean }): string {
  if (spot && type.startsWith("p5")) return P5_SPOT_QUOTA;
  return (QUOTAS[type[0]] ?? STANDARD_QUOTAS)[Number(spot)];
}
