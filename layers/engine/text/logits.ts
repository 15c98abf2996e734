// These run over the whole vocabulary for every token, so they are plain loops that avoid sorting it.

export function argmax(values: Float32Array): number {
  let best = 0;
  let largest = values[0];
  const { length } = values;
  for (let index = 1; index < length; index++) {
    if (values[index] > largest) {
      largest = values[index];
      best = index;
    }
  }
  return best;
}

/** Subtracting this from a logit gives a log probability. */
export function logSumExp(logits: Float32Array): number {
  const largest = logits[argmax(logits)];
  let sum = 0;
  for (let index = 0; index < logits.length; index++) sum += Math.exp(logits[index] - largest);
  return largest + Math.log(sum);
}

/** Keeps candidates in a buffer of twice `k`, and drops the lower half whenever it fills. */
export function kthLargest(values: Float32Array, k: number): number {
  const buffer = new Float32Array(2 * k).fill(-Infinity);
  let floor = -Infinity;
  let used = 0;
  for (let index = 0; index < values.length; index++) {
    if (values[index] <= floor) continue;
    buffer[used++] = values[index];
    if (used === k) {
      floor = buffer.sort()[k];
      used = 0;
    }
  }
  return buffer.sort()[k];
}

/** The indices of the `k` largest values, largest first. */
export function topIndices(values: Float32Array, k: number): number[] {
  if (k === 0) return [];
  const floor = kthLargest(values, k);
  const indices: number[] = [];
  for (let index = 0; index < values.length; index++) {
    if (values[index] >= floor) indices.push(index);
  }
  return indices.sort((a, b) => values[b] - values[a]).slice(0, k);
}
