// The Prometheus metrics of /metrics. docs/operations.md lists them.

import { Counter, exponentialBuckets, Gauge, Histogram, type LabelValues, Registry } from "prom-client";
import type { CacheUsage, HostUsage, JobSummary, ModelEvents } from "../core/usage.ts";
import type { RequestSummary } from "./http-server.ts";

/** Clients choose the models, and each name costs Prometheus some sixty series. Further models are "other". */
const MAX_MODEL_LABELS = 50;

type Sample = [labels: LabelValues<string>, value: number];

export interface MeteredHost {
  readonly events: ModelEvents;
  usage(): HostUsage;
}

export class Metrics {
  readonly #registry = new Registry();
  readonly #models = new Set<string>();

  readonly #requests = this.#counter("requests_total", "HTTP requests that have ended.", ["route", "status"]);
  readonly #jobs = this.#counter("jobs_total", "Jobs that have ended.", ["model", "kind", "outcome"]);
  readonly #promptTokens = this.#counter("prompt_tokens_total", "Tokens in prompts.", ["model"]);
  readonly #cachedTokens = this.#counter("cached_tokens_total", "Prompt tokens found in the prefix cache.", ["model"]);
  readonly #generatedTokens = this.#counter("generated_tokens_total", "Tokens in answers.", ["model"]);
  readonly #firstToken = this.#histogram("first_token_seconds", "From a job's arrival to its first text.", 0.025, 14);
  readonly #speed = this.#histogram("tokens_per_second", "Of one job, after its first token.", 1, 12);
  readonly #duration = this.#histogram("job_seconds", "From a job's arrival to its end, if it is done.", 0.05, 16);

  constructor() {
    this.#polled(Gauge, "server_resident_bytes", "Memory of the server's process.", [], () => [
      [{}, process.memoryUsage.rss()],
    ]);
  }

  async response(): Promise<Response> {
    return new Response(await this.#registry.metrics(), { headers: { "content-type": this.#registry.contentType } });
  }

  countRequest({ route, status }: RequestSummary): void {
    this.#requests.inc({ route, status });
  }

  countJob(summary: JobSummary): void {
    const { kind, outcome, completionTokens, firstTokenMs, durationMs } = summary;
    // A job that failed early has no model here, since a client's name may be any text.
    const model = summary.model === undefined ? "none" : this.#labelOf(summary.model);
    this.#jobs.inc({ model, kind, outcome });
    if (outcome === "done") this.#duration.observe({ model }, durationMs / 1000);
    if (kind === "tokenizer" || summary.promptTokens + completionTokens === 0) return;

    this.#promptTokens.inc({ model }, summary.promptTokens);
    this.#cachedTokens.inc({ model }, summary.cachedTokens);
    this.#generatedTokens.inc({ model }, completionTokens);
    if (kind !== "text" || firstTokenMs === undefined) return;

    this.#firstToken.observe({ model }, firstTokenMs / 1000);
    if (outcome !== "done" || completionTokens < 2 || durationMs === firstTokenMs) return;
    this.#speed.observe({ model }, (1000 * (completionTokens - 1)) / (durationMs - firstTokenMs));
  }

  watchHub(hub: { readonly receivedBytes: number }): void {
    this.#polled(Counter, "mirror_bytes_total", "Bytes received from the Hub.", [], () => [[{}, hub.receivedBytes]]);
  }

  watchHost(host: MeteredHost): void {
    const loads = this.#histogram("model_load_seconds", "From a process's start until it is ready.", 0.5, 11);
    const failures = this.#counter("model_load_failures_total", "Processes that never became ready.", []);
    const unloads = this.#counter("model_unloads_total", "Processes that have ended.", ["model", "reason"]);
    host.events.on("loaded", (id, seconds) => loads.observe({ model: this.#labelOf(id) }, seconds));
    host.events.on("loadFailed", () => failures.inc());
    host.events.on("unloaded", (id, reason) => unloads.inc({ model: this.#labelOf(id), reason }));

    this.#polled(Gauge, "queue_used", "Choices that are running or waiting.", [], () => [[{}, host.usage().queued]]);
    this.#polled(Gauge, "queue_limit", "Where requests begin to get 429.", [], () => [[{}, host.usage().maxQueue]]);

    this.#polled(Gauge, "model_processes", "Loaded models, by their engine.", ["model", "engine"], () =>
      host.usage().models.map(({ id, engine }) => [{ model: this.#labelOf(id), engine }, 1]),
    );

    const labels = ["model", "precision"];
    const ofModels = (read: (usage: HostUsage["models"][number]) => number | undefined) => () =>
      host.usage().models.flatMap((usage): Sample[] => {
        const value = read(usage);
        return value === undefined ? [] : [[{ model: this.#labelOf(usage.id), precision: usage.precision }, value]];
      });
    const ofCaches = (field: keyof CacheUsage) => ofModels(({ cache }) => cache?.[field]);
    const residentBytes = ofModels((usage) => usage.residentBytes);
    this.#polled(Gauge, "model_resident_bytes", "Memory of a loaded model's process.", labels, residentBytes);
    this.#polled(Gauge, "cache_blocks", "Blocks in the key/value cache.", labels, ofCaches("blocks"));
    this.#polled(Gauge, "cache_used_blocks", "Blocks that a sequence holds.", labels, ofCaches("usedBlocks"));
    this.#polled(Gauge, "running_sequences", "Sequences in the batch.", labels, ofCaches("running"));
    this.#polled(Gauge, "waiting_sequences", "Sequences that wait for room in it.", labels, ofCaches("waiting"));
    this.#polled(Counter, "preemptions_total", "Sequences that gave up their blocks.", labels, ofCaches("preemptions"));
    this.#polled(Counter, "draft_tokens_total", "Draft tokens that were verified.", labels, ofCaches("draftTokens"));
    const accepted = ofCaches("acceptedDraftTokens");
    this.#polled(Counter, "accepted_draft_tokens_total", "Draft tokens that were accepted.", labels, accepted);
  }

  #labelOf(model: string): string {
    if (this.#models.size < MAX_MODEL_LABELS) this.#models.add(model);
    return this.#models.has(model) ? model : "other";
  }

  #config(name: string, help: string, labelNames: string[]) {
    return { name: `pilotlight_${name}`, help, labelNames, registers: [this.#registry] };
  }

  #counter(name: string, help: string, labels: string[]): Counter {
    return new Counter(this.#config(name, help, labels));
  }

  /** A histogram for each model, whose buckets double from `least`. */
  #histogram(name: string, help: string, least: number, bucketCount: number): Histogram {
    const buckets = exponentialBuckets(least, 2, bucketCount);
    return new Histogram({ ...this.#config(name, help, ["model"]), buckets });
  }

  /** A metric that is read from its owner at each scrape. Samples with the same labels add up. */
  #polled(Type: typeof Gauge | typeof Counter, name: string, help: string, labels: string[], samples: () => Sample[]) {
    function collect() {
      metric.reset();
      for (const [labels, value] of samples()) metric.inc(labels, value);
    }
    const metric: Gauge | Counter = new Type({ ...this.#config(name, help, labels), collect });
  }
}
