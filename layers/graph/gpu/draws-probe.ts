// Holds the tokens that a device draws to its own logits.

import type { DecoderSession, Draws, Span } from "../decoder/decoder-session.ts";

const TEMPERATURE = 2;
const TOP_P = 0.7;

/** In probability. Rounding is far below this. */
const TOLERANCE = 0.01;

/** Evenly spread over [0, 1), by the golden ratio. */
const uniform = (offset: number, attempt: number) => (0.618_034 * (1 + 5 * offset + attempt)) % 1;

/** Whether every row of the span is drawn from the right place of its distribution, and under top-p from its nucleus. */
export function drawsRightly(session: DecoderSession, span: Span): boolean {
  const rowsWith = (draws?: Draws) => session.run([{ ...span, shortlist: undefined, draws }])[0];
  const draws = { temperature: TEMPERATURE, uniform, keeps: (_: number, heavier: number) => heavier < TOP_P };
  const [plain, truncated] = [false, true].map((truncates) => rowsWith({ ...draws, truncates }));

  return rowsWith().every(({ values }, row) => {
    const weights = values.map((logit) => Math.exp(logit / TEMPERATURE));
    const massOf = (some: Float32Array) => some.reduce((sum, weight) => sum + weight, 0);
    const shareOf = (some: Float32Array) => massOf(some) / massOf(weights);
    const [token, kept] = [plain[row].sampled, truncated[row].sampled];
    if (token === undefined) return false;
    const [from, to] = [token, token + 1].map((end) => shareOf(weights.subarray(0, end)));
    const isInPlace = from - TOLERANCE < uniform(row, 0) && uniform(row, 0) < to + TOLERANCE;
    // All of a row's attempts may fail, but not if the first is sure to pass.
    const heavierThan = (drawn: number) => shareOf(weights.filter((weight) => weight > weights[drawn]));
    if (heavierThan(token) < TOP_P - TOLERANCE) return isInPlace && kept === token;
    return isInPlace && (kept === undefined || heavierThan(kept) < TOP_P + TOLERANCE);
  });
}
