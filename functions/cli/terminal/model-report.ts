import { describeSize } from "../../../layers/core/byte-size.ts";
import type { ModelReport } from "../../../layers/core/model-report.ts";
import { Q4_NOTE } from "../../../layers/core/precision.ts";
import { printable } from "./printable.ts";

/** A row with no text is left out. */
type Row = [label: string, text: string | undefined];

/** The columns before a row's text. */
const MARGIN = 13;

/** What `check` prints without `--json`, on a terminal of so many columns. */
export function reportLines(report: ModelReport, columns = Infinity): string[] {
  const { id, kind, architecture, format, quantization, contextTokens, engines, note } = report;
  const rows: Row[] = [
    ["Kind", report.otherTask ?? kind],
    ["Model", listOf([architecture, format, quantization])],
    ["Adapts", report.base],
    ["Context", contextTokens ? tokensOf(contextTokens) : undefined],
    ["Engines", listOf(engines) || "none"],
    ...(engines.length > 0 ? needsOf(report) : []),
    ["Note", note],
  ];
  const linesOf = ([label, text = ""]: Row) =>
    wrap(printable(text), columns - MARGIN).map((line, index) => `  ${index ? "" : label}`.padEnd(MARGIN) + line);
  return [printable(id), ...rows.flatMap(linesOf)];
}

function wrap(text: string, width: number): string[] {
  const lines: string[] = [];
  for (const word of text.split(" ").filter(Boolean)) {
    const fits = lines.length > 0 && `${lines.at(-1)} ${word}`.length <= width;
    lines.push(fits ? `${lines.pop()} ${word}` : word);
  }
  return lines;
}

function needsOf(report: ModelReport): Row[] {
  const { quantization, quantizations = [], downloadBytes, stored, gated, memoryBytes, here, pool } = report;
  return [
    ["Download", stored ? `none: its ${describeSize(downloadBytes)} are stored` : describeSize(downloadBytes)],
    ["Also in", listOf(quantizations.filter((other) => other !== quantization))],
    ["Gated", gated],
    ["Memory", memoryOf(memoryBytes)],
    ["Here", hereOf(report)],
    ["", here.fallbackPrecision && Q4_NOTE],
    ["Draft", here.draft && draftOf(here.draft)],
    ["On AWS", pool ? poolOf(pool) : "no pool serves it"],
    ["", pool?.setting],
  ];
}

function memoryOf(memoryBytes: ModelReport["memoryBytes"]): string {
  const forms = Object.entries(memoryBytes);
  const sizes = forms.map(([form, bytes]) =>
    forms.length > 1 ? `${describeSize(bytes)} at ${form}` : describeSize(bytes),
  );
  return `at least ${listOf(sizes)}`;
}

function hereOf({ here: { engine, memoryBytes = 0, contextTokens, reason }, ...model }: ModelReport): string {
  if (!engine) return `does not run. ${reason}`;
  const isCut = contextTokens !== undefined && contextTokens !== model.contextTokens;
  const context = isCut ? `, with a context of ${tokensOf(contextTokens)}` : "";
  return `${model.gated ? "would run" : "runs"} on ${engine}, in ${describeSize(memoryBytes)}${context}`;
}

function draftOf({ id, downloadBytes, stored, memoryBytes }: NonNullable<ModelReport["here"]["draft"]>): string {
  const download = stored ? "" : `, and ${describeSize(downloadBytes)} more to download`;
  return `${id}, which is ${describeSize(memoryBytes)} of that memory${download}`;
}

function poolOf({ engine, instanceType, dollarsPerHour }: NonNullable<ModelReport["pool"]>): string {
  return `${instanceType} with ${engine}, at $${dollarsPerHour.toFixed(2)} an hour while in use. The pool for cdk.json:`;
}

const listOf = (items: (string | undefined)[]) => items.filter(Boolean).join(", ");

const tokensOf = (count: number) => `${count.toLocaleString("en")} tokens`;
