// Sampling on the device, by the algorithm of engine/sampling/sampler.ts and with its uniform numbers.
//
// A draw inverts the cumulative distribution: over the groups of logits, and then within one. Top-p and min-p need no
// sort. They keep a token or not by its weight and by the mass of the heavier ones, so a draw is tested afterwards.
// In case it fails, each draw is followed by another among the tokens that are heavier than it.

import type { Draws } from "../decoder/decoder-session.ts";
import type { GraphBuilder, Value } from "../ops/builder.ts";
import { list, type Tensors } from "../runtime.ts";

/** On the flattest distribution, all of these fail for 5 tokens in a million at a top-p of 0.9, and 6 in 1,000 at 0.5. */
export const ATTEMPTS = 4;

/** A row of the output has the total mass, and then for each attempt its token, its weight and the heavier mass. */
const ATTEMPT_COLUMNS = 3;

/** A row of logits to draw from: its index in the pass, and among those of its span. */
export interface DrawnRow {
  row: number;
  offset: number;
  draws: Draws;
}

/** The logits as `[rows, count, size]`, and the largest of each group. */
export interface LogitGroups {
  logits: Value;
  maxima: Value;
  count: number;
  size: number;
}

export function addDraws(graph: GraphBuilder, groups: LogitGroups): void {
  const [drawsAny, truncatesAny] = ["drawsAny", "truncatesAny"].map((name) =>
    graph.input({ name, type: "bool", shape: [1] }),
  );
  const rows = graph.input({ name: "drawnRows", type: "int32", shape: ["drawn"] });
  const temperatures = graph.input({ name: "temperatures", type: "float32", shape: ["drawn", 1, 1] });
  const uniforms = graph.input({ name: "uniforms", type: "float32", shape: ["drawn", ATTEMPTS] });
  const [pickGroup, pickToken] = [groups.count, groups.size].map((size) => picker(graph, size));
  const sum = (x: Value, keepdims: number) => graph.op("ReduceSum", [x, graph.integers([-1])], { keepdims });

  function draw(attempts: number): Value[] {
    const ofRows = (x: Value) => graph.cast(graph.op("Gather", [x, rows]), "float32");
    const [largest] = graph.opWithOutputs(2, "TopK", [ofRows(groups.maxima), graph.integers([1])], { axis: 1 });
    const all = graph.op("Exp", [graph.op("Div", [graph.op("Sub", [ofRows(groups.logits), largest]), temperatures])]);

    let weights = all;
    let groupMasses = sum(weights, 0);
    let mass = sum(groupMasses, 1);
    const columns = [mass];
    const byAttempt = graph.opWithOutputs(ATTEMPTS, "Split", [uniforms], { axis: 1, num_outputs: ATTEMPTS });
    for (const uniform of byAttempt.slice(0, attempts)) {
      const target = graph.op("Mul", [uniform, mass]);
      const group = pickGroup(groupMasses, target);
      const rest = graph.op("Sub", [target, graph.op("GatherElements", [group.before, group.index], { axis: 1 })]);
      const inGroup = graph.op("GatherND", [weights, group.index], { batch_dims: 1 });
      const token = pickToken(inGroup, rest);
      const weight = graph.op("GatherElements", [inGroup, token.index], { axis: 1 });
      columns.push(graph.op("Add", [graph.op("Mul", [group.rank, graph.floats([groups.size])]), token.rank]), weight);
      // With no truncation, nothing asks for the heavier mass.
      if (attempts === 1) break;

      const isHeavier = graph.op("Greater", [all, graph.reshape(weight, [-1, 1, 1])]);
      weights = graph.op("Where", [isHeavier, all, graph.floats([0])]);
      groupMasses = sum(weights, 0);
      mass = sum(groupMasses, 1);
      columns.push(mass);
    }
    return [graph.op("Concat", columns, { axis: 1 })];
  }

  const [drawn] = graph.ifElse(
    drawsAny,
    () =>
      graph.ifElse(
        truncatesAny,
        () => draw(ATTEMPTS),
        () => draw(1),
      ),
    () => [graph.op("Identity", [graph.floats([0])])],
  );
  graph.output({ name: "drawn", type: "float32" }, drawn);
}

/** Gives the function that finds, in rows of `size` weights, the last one that has at most `target` before it. */
function picker(graph: GraphBuilder, size: number) {
  const tensors = [
    { type: "float32" as const, shape: [size] },
    { type: "int32" as const, shape: [] },
  ];
  const [ranks, lastAxis] = graph.weights(tensors, async function* () {
    yield [new Float32Array(size).map((_, rank) => rank), Int32Array.of(1)];
  });
  return (weights: Value, target: Value) => {
    const before = graph.op("CumSum", [weights, lastAxis], { exclusive: 1 });
    const reached = graph.op("Where", [graph.op("Greater", [before, target]), graph.floats([0]), ranks]);
    const [rank, index] = graph.opWithOutputs(2, "TopK", [reached, graph.integers([1])]);
    return { rank, index, before };
  };
}

export function drawFeeds(rows: DrawnRow[]): Tensors {
  const count = rows.length;
  const [temperatures, uniforms] = [new Float32Array(count), new Float32Array(count * ATTEMPTS)];
  for (const [index, { draws, offset }] of rows.entries()) {
    temperatures[index] = draws.temperature;
    for (let attempt = 0; attempt < (draws.truncates ? ATTEMPTS : 1); attempt++) {
      uniforms[index * ATTEMPTS + attempt] = draws.uniform(offset, attempt);
    }
  }
  const flag = (value: boolean) => ({ data: Uint8Array.of(Number(value)), shape: [1] });
  return {
    drawsAny: flag(count > 0),
    truncatesAny: flag(rows.some(({ draws }) => draws.truncates)),
    drawnRows: list(rows.map(({ row }) => row)),
    temperatures: { data: temperatures, shape: [count, 1, 1] },
    uniforms: { data: uniforms, shape: [count, ATTEMPTS] },
  };
}

/** The first token that a row's attempts drew and its truncation keeps, if there is one. */
export function drawnToken(columns: Float32Array, draws: Draws): number | undefined {
  const [mass] = columns;
  for (let at = 1; at < columns.length; at += ATTEMPT_COLUMNS) {
    const [token, weight, heavierMass] = columns.subarray(at);
    // Rounding can carry a target past the last token that has any weight.
    if (!(weight > 0)) return undefined;
    if (!draws.truncates || draws.keeps(weight, heavierMass / mass)) return token;
  }
  return undefined;
}
