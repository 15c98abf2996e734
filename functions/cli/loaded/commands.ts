// `ps`, `warm` and `stop`.

import * as z from "zod";
import { DOLLARS_PER_HOUR } from "../../../layers/config/instance-type.ts";
import { describeSize } from "../../../layers/core/byte-size.ts";
import { PilotlightError, quote } from "../../../layers/core/errors.ts";
import { Hold, RunningModel } from "../../../layers/core/usage.ts";
import { printColumns } from "../terminal/columns.ts";
import { parseDuration } from "../terminal/duration.ts";
import { printable } from "../terminal/printable.ts";
import { callAsAdmin, type ServerFlags } from "./admin-api.ts";

const printJson = (value: unknown) => console.log(JSON.stringify(value, null, 2));
const print = (text: string) => console.log(printable(text));

export async function psCommand(flags: ServerFlags): Promise<void> {
  const { data: models } = await callAsAdmin(flags, "ps", z.object({ data: z.array(RunningModel) }));
  if (flags.json) return printJson(models);
  if (models.length === 0) {
    return print(
      flags.cloud ? "No worker has a model loaded. Those of functions are not listed." : "No model is loaded.",
    );
  }
  const sizeOf = (bytes?: number) => (bytes ? describeSize(bytes) : "-");
  printColumns(
    ["MODEL", "WHERE", "ENGINE", "PRECISION", "MEMORY", "RESIDENT", "JOBS", "STATE"],
    models.map((loaded) => [
      loaded.model,
      loaded.pool === undefined ? loaded.device : `${loaded.pool}/${loaded.worker} ${loaded.device}`,
      loaded.engine,
      loaded.precision || "-",
      sizeOf(loaded.memoryBytes),
      sizeOf(loaded.residentBytes),
      loaded.jobs,
      loaded.held ? describeHold(loaded) : loaded.state,
    ]),
  );
}

export async function warmCommand(model: string, flags: ServerFlags & { for?: string }): Promise<void> {
  const seconds = flags.for === undefined ? undefined : secondsOf(flags.for);
  if (process.stderr.isTTY) console.error(printable(`Loading ${model}. The first time can take minutes.`));
  const hold = await callAsAdmin(flags, "warm", Hold, { model, seconds });
  const cost = await costOf(hold);
  if (flags.json) return printJson({ ...hold, ...cost });
  if (!hold.held) {
    const fix = "To hold it, give it a pool of workers in cdk.json.";
    return print(
      `${hold.model} is loaded in the function ${hold.pool}. Lambda cannot be held, and may drop it. ${fix}`,
    );
  }
  print(`${hold.model} is loaded, and ${describeHold(hold)}.`);
  if (hold.gpuHours === undefined) return;
  const price = cost
    ? `about $${cost.dollars.toFixed(2)}, at $${cost.dollarsPerHour.toFixed(2)} an hour on demand`
    : "at a price that needs pricing:GetProducts to read";
  print(`That keeps a ${hold.instanceType} of the pool ${hold.pool} up: ${price}.`);
  print(`It takes ${hold.gpuHours.toFixed(2)} GPU hours of the budget. "pilotlight stop --cloud" ends it sooner.`);
}

export async function stopCommand(model: string, flags: ServerFlags): Promise<void> {
  const { stopped } = await callAsAdmin(flags, "stop", z.object({ stopped: z.array(z.string()) }), { model });
  if (flags.json) return printJson({ stopped });
  if (stopped.length > 0) return print(`Unloaded ${stopped.join(", ")}.`);
  print(`${model} is not loaded${flags.cloud ? " on any worker" : ""}. "pilotlight ps" shows what is.`);
}

function secondsOf(length: string): number {
  const seconds = parseDuration(length);
  if (seconds) return seconds;
  throw new PilotlightError("invalid_request", `--for is ${quote(length)}. Use a length such as 45m, 2h or 1h30m.`);
}

function describeHold({ heldUntil }: Pick<Hold, "heldUntil">): string {
  if (!heldUntil) return "held until stopped";
  // Swedish dates are written as in ISO 8601.
  return `held until ${new Date(heldUntil).toLocaleString("sv-SE", { dateStyle: "short", timeStyle: "short" })}`;
}

async function costOf({ instanceType, seconds }: Hold) {
  if (instanceType === undefined || seconds === undefined) return undefined;
  const { priceOf } = await import("../aws/instances.ts");
  const dollarsPerHour = await priceOf(instanceType).catch(() => DOLLARS_PER_HOUR[instanceType]);
  return dollarsPerHour ? { dollarsPerHour, dollars: (dollarsPerHour * seconds) / 3600 } : undefined;
}
