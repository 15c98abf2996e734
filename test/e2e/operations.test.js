import { statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { readRecord } from "../support/data/records.js";
import { TINY_MODELS, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { scrape } from "../support/servers/metrics.js";
import { startServer, until } from "../support/servers/server.js";

const newFolder = scratchFolders();
const { prompt, greedyText } = readRecord("tiny-llama");
const config = { ...TINY_MODELS.llama.config, max_position_embeddings: 16_384 };
const folder = writeTinyModel("llama", newFolder(), { "config.json": config });
const model = "acme/llama";
const greedy = { model, prompt, max_tokens: 64, temperature: 0, ignore_eos: true };
const endless = { model, prompt: "a", max_tokens: 16_000, n: 2, ignore_eos: true };
const KEY = "sk-test-key";
const headers = { authorization: `Bearer ${KEY}` };

const home = newFolder();
let hub;
beforeAll(async () => {
  hub = await startFakeHub();
  hub.push(model, folder);
});
afterAll(() => hub.close());

function serve(env) {
  const settings = { HF_ENDPOINT: hub.url, PILOTLIGHT_API_KEY: KEY, ...env };
  return startServer({ home, args: ["--precision", "fp32"], env: settings });
}

const metricsOf = (server) => scrape(server.url, { headers });

describe("a running server", () => {
  let server;
  beforeAll(async () => {
    server = await serve();
  });
  afterAll(() => server.stop());

  test("a request's id is on each of its log lines, and none has its path or its text", async () => {
    const linesSoFar = server.output.stderr.length;
    const body = JSON.stringify({ ...greedy, prompt: "my secret" });
    const { headers } = await fetch(`${server.url}/key/${KEY}/v1/completions?secret`, { method: "POST", body });
    await until(() => server.logs("request")[0]);
    for (const message of ["loading model", "job", "request"]) {
      expect(server.logs(message)).toMatchObject([{ requestId: headers.get("x-request-id") }]);
    }
    expect(server.logs("request")).toMatchObject([{ route: "/v1/completions", status: 200, complete: true }]);

    for (const path of ["/health", "/v1/models", `/v1/key/${KEY}/models`, `/key/${KEY}/secret`]) {
      expect((await fetch(server.url + path)).headers.get("x-request-id")).toMatch(/^[\da-f-]{36}$/);
    }
    await until(() => server.logs("request").length === 4);
    expect(server.output.stderr.slice(linesSoFar)).not.toMatch(/secret|sk-test/);
  });

  test("/metrics needs the key, and agrees with what clients were told", async () => {
    expect((await fetch(`${server.url}/metrics`)).status).toBe(401);
    const before = await metricsOf(server);
    await server.client.completions.create(greedy);
    const { usage } = await server.client.completions.create(greedy);
    await expect(server.client.completions.create({ ...greedy, model: "any text" })).rejects.toThrow(/400/);

    const after = await metricsOf(server);
    const rise = (name) => after(name, { model }) - before(name, { model });
    expect(rise("prompt_tokens_total")).toBe(2 * usage.prompt_tokens);
    expect(rise("generated_tokens_total")).toBe(2 * usage.completion_tokens);
    const cached = usage.prompt_tokens - 1;
    expect([rise("cached_tokens_total"), usage.prompt_tokens_details.cached_tokens]).toEqual([cached, cached]);
    expect(rise("first_token_seconds_count")).toBe(2);
    expect(after("jobs_total", { model: "none", outcome: "invalid_request" })).toBe(1);
    expect(after("requests_total", { route: "/v1/completions", status: 400 })).toBe(1);
    expect(after("model_load_seconds_count", { model })).toBe(1);
    expect(after("mirror_bytes_total")).toBeGreaterThan(statSync(join(folder, "model.safetensors")).size);
  });

  test("the queue and KV cache gauges rise with a stream and fall when it disconnects, and a crash is counted", async () => {
    const { data: stream, request_id: requestId } = await server.client.completions
      .create({ ...endless, stream: true })
      .withResponse();
    const reads = async (expected) => {
      const metric = await metricsOf(server);
      return Object.entries(expected).every(([name, value]) => metric(name) === value);
    };
    await until(() => reads({ queue_used: 1, running_sequences: 2, cache_blocks: 256 }));
    expect((await metricsOf(server))("cache_used_blocks")).toBeGreaterThan(1);
    stream.controller.abort();
    await until(() => reads({ queue_used: 0, running_sequences: 0, cache_used_blocks: 0 }));
    await until(() => server.logs("job").some((job) => job.outcome === "cancelled" && job.requestId === requestId));

    process.kill(server.logs("loading model")[0].modelPid, "SIGKILL");
    await until(() => reads({ model_unloads_total: 1, cache_blocks: undefined }));
  });
});

describe("after a signal", () => {
  test("new requests are refused, and one in flight gets its whole answer", async () => {
    const server = await serve();
    onTestFinished(() => server.stop("SIGKILL"));
    await server.client.completions.create(greedy);
    const [{ modelPid }] = server.logs("loading model");
    process.kill(modelPid, "SIGSTOP");
    const answer = server.client.completions.create(greedy);
    await until(async () => (await metricsOf(server))("queue_used") === 1);

    const finished = server.stop();
    await until(() => server.logs("shutting down")[0]);
    await expect(fetch(`${server.url}/health`)).rejects.toThrow("fetch failed");
    process.kill(modelPid, "SIGCONT");
    expect((await answer).choices[0].text).toBe(greedyText);
    expect((await finished).code).toBe(0);
  });

  test.each([
    ["the grace period ends", "0", () => {}],
    ["a second signal comes", "600", (server) => server.stop("SIGINT")],
  ])("once %s, the remaining requests are told to try again", async (_, seconds, signalAgain) => {
    const server = await serve({ PILOTLIGHT_SHUTDOWN_SECONDS: seconds });
    onTestFinished(() => server.stop("SIGKILL"));
    const stream = await server.client.completions.create({ ...endless, n: 32, stream: true });
    const failures = [new Response(stream.toReadableStream()).text(), server.client.completions.create(endless)].map(
      (reply) => reply.catch((error) => error),
    );
    await until(async () => (await metricsOf(server))("queue_used") === 2);

    const finished = server.stop();
    const signalling = setInterval(signalAgain, 200, server);
    const [streamed, whole] = await Promise.all(failures).finally(() => clearInterval(signalling));
    expect([streamed.code, whole.code, whole.status]).toEqual(["shutting_down", "shutting_down", 503]);
    expect(whole.headers.get("retry-after")).toBe("2");
    expect((await finished).code).toBe(0);
  });
});
