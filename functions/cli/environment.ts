import { existsSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { parse as parseEnv } from "dotenv";
import { PilotlightError } from "../../layers/core/errors.ts";
import { type Flags, parseSettings, type Settings } from "../../layers/core/settings.ts";

/** The clouds' clients read these from the process's environment themselves. */
const CLOUD_VARIABLE = /^(AWS_|GOOGLE_|STORAGE_EMULATOR_HOST$)/;

/**
 * Flags, then the environment, then `.env` in the working folder, then the Hub's own token file.
 * It also copies the clouds' variables from `.env` to the process's environment.
 */
export function loadSettings(flags: Flags): Settings {
  const { env } = process;
  const hubHome = env.HF_HOME || join(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "huggingface");
  const tokenFile = { HF_TOKEN: optionalTextOf(env.HF_TOKEN_PATH || join(hubHome, "token")) };
  // Node 20's own parser loses a variable that follows an indented comment, or a line of spaces.
  const dotEnv = parseEnv(optionalTextOf(".env"));
  const settings = parseSettings(flags, [env, dotEnv, tokenFile]);
  for (const [name, value] of Object.entries(dotEnv)) if (CLOUD_VARIABLE.test(name) && value) env[name] ||= value;
  return settings;
}

/** A shell does this for a flag, and nothing does it for `.env`. */
export function expandHome(path: string): string {
  return path.replace(/^~(?=$|[\\/])/, homedir);
}

/** Python's virtual environments are often folders named .env. */
function optionalTextOf(path: string): string {
  return existsSync(path) && statSync(path).isFile() ? textOf(path) : "";
}

export function textOf(path: string): string {
  const text = new TextDecoder().decode(readFileSync(path));
  if (text.includes("\0")) throw new PilotlightError("invalid_request", `${path} is not UTF-8 text. Save it as UTF-8.`);
  return text;
}
