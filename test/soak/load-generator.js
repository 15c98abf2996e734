import { randomInt } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { range } from "../support/data/random.js";
import { readReply } from "./dialects.js";
import { MODELS } from "./models.js";
import { pick, send } from "./requests.js";

const CLIENTS = 32;
const HANG_MS = 120_000;
const SCENARIO_PAUSE_MS = 1000;

/** Every fifth client either disconnects early or reads slowly. */
const behaviourOf = (client) => (client % 5 === 1 ? ["hangs up", "reads slowly"][client % 2] : "normal");

/** Concurrent clients that compare every reply with the expected one, and count the outcomes. */
export class LoadGenerator {
  outcomes = {};
  /** The successes of each route of text, and of each scenario. */
  successes = {};
  faults = [];
  slowestMs = 0;
  /** The models that were killed. Only their requests may end in `model_crashed`. */
  killed = new Set();
  #urls;
  #nextRequest;
  #scenarios;

  /** Each of `urls` has another key in its path. */
  constructor(urls, nextRequest, scenarios) {
    this.#urls = urls;
    this.#scenarios = scenarios;
    this.#nextRequest = nextRequest;
  }

  /** Resolves when the time is up and the last request has ended. */
  async run(seconds) {
    const end = performance.now() + 1000 * seconds;
    const client = async (index) => {
      while (performance.now() < end) {
        const retryAfter = await this.#ask(behaviourOf(index));
        await setTimeout(1000 * retryAfter);
      }
    };
    const repeat = async ([name, scenario]) => {
      while (performance.now() < end) {
        await this.#play(name, scenario);
        await setTimeout(SCENARIO_PAUSE_MS);
      }
    };
    await Promise.all([...range(CLIENTS).map(client), ...Object.entries(this.#scenarios).map(repeat)]);
  }

  burst(count) {
    return Promise.all(range(count).map(() => this.#ask("normal")));
  }

  async #play(name, scenario) {
    this.successes[name] ??= 0;
    try {
      await scenario();
      this.successes[name]++;
    } catch (error) {
      if (error.code !== "queue_full") this.faults.push({ scenario: name, error: error.stack });
    }
  }

  /** Sends a request and checks its reply. Returns the reply's Retry-After, in seconds. */
  async #ask(behaviour) {
    const { request, expected } = this.#nextRequest();
    const stream = behaviour === "reads slowly" || randomInt(3) > 0;
    const timeouts = new AbortController();
    const timer = globalThis.setTimeout(() => timeouts.abort(), behaviour === "hangs up" ? randomInt(1000) : HANG_MS);
    const startedAt = performance.now();
    const texts = [];
    let response;
    let outcome = "answered";
    try {
      response = await send(pick(this.#urls), { ...request, stream }, timeouts.signal);
      await readReply(request.path, response, texts, () => behaviour === "reads slowly" && setTimeout(randomInt(1500)));
    } catch (error) {
      outcome = timeouts.signal.aborted ? "gave up" : (error.code ?? String(error.cause ?? error));
    }
    clearTimeout(timer);
    if (behaviour === "normal") this.slowestMs = Math.max(this.slowestMs, performance.now() - startedAt);

    // JSON may begin or end with whitespace.
    if (request.response_format && texts.length > 0) texts[0] = texts[0].trim();
    const retryAfter = Number(response?.headers.get("retry-after"));
    const isRight = {
      answered: isDeepStrictEqual(texts, expected),
      "gave up": behaviour === "hangs up",
      queue_full: response?.status === 429 && retryAfter > 0,
      model_crashed: this.killed.has(request.model),
    };
    this.outcomes[outcome] = (this.outcomes[outcome] ?? 0) + 1;
    const route = request.model === MODELS.llamaCpp ? "llama.cpp" : request.path;
    this.successes[route] = (this.successes[route] ?? 0) + Number(outcome === "answered");
    if (!isRight[outcome] || !texts.every((text, choice) => expected[choice]?.startsWith(text))) {
      const requestId = response?.headers.get("x-request-id");
      this.faults.push({ outcome, behaviour, requestId, stream, request, expected, texts });
    }
    return retryAfter || 0;
  }
}
