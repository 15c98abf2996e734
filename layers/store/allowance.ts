import { describeSize } from "../core/byte-size.ts";
import { PilotlightError } from "../core/errors.ts";

/** What a request may cause to be fetched from the Hub. */
export interface Allowance {
  /** Repository names, in which `*` stands for any characters. Absent, all are allowed. */
  allowedModels?: string[];
  maxModelBytes?: number;
}

/** `id` is where the Hub says that the name leads. A wildcard does not follow a repository out of its reach. */
export function checkName({ allowedModels }: Allowance, asked: string, id = asked): void {
  if (!allowedModels || allowedModels.some((name) => name.toLowerCase() === asked.toLowerCase())) return;
  const refused = [asked, id].find((name) => !allowedModels.some((pattern) => matches(pattern, name)));
  if (refused === undefined) return;
  const message = `${refused} is not in the store, and this server may not fetch it. Pull it, or add it to PILOTLIGHT_ALLOWED_MODELS.`;
  throw new PilotlightError("model_not_allowed", message, { param: "model" });
}

/** `limitName` is the setting or flag that would raise the limit. */
export function checkSize(id: string, sizeBytes: number, limitBytes = Infinity, limitName: string): void {
  if (sizeBytes <= limitBytes) return;
  const message = `${id} is ${describeSize(sizeBytes)}, and ${limitName} leaves room for ${describeSize(limitBytes)}.`;
  throw new PilotlightError("model_too_large", message, { param: "model" });
}

function matches(pattern: string, name: string): boolean {
  return new RegExp(`^${pattern.replaceAll(".", "\\.").replace(/\*+/g, ".*")}$`, "i").test(name);
}
