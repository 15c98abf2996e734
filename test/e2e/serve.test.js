import { truncateSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { openAiContract } from "../support/contracts/openai.js";
import { largestDifference, readRecord } from "../support/data/records.js";
import { TINY_MODELS, writeTinyModel } from "../support/models/tiny-models.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { startServer, until } from "../support/servers/server.js";

const newFolder = scratchFolders();
const record = readRecord("tiny-llama");
const model = "acme/llama";
const [{ messages }] = record.chats;
const greedy = { model, prompt: record.prompt, max_tokens: 64, temperature: 0, ignore_eos: true };
const endless = { model, prompt: "a", max_tokens: 16_000, ignore_eos: true, stream: true };

let hub;
let server;
let client;
beforeAll(async () => {
  hub = await startFakeHub();
  const config = { ...TINY_MODELS.llama.config, max_position_embeddings: 16_384 };
  hub.push(model, writeTinyModel("llama", newFolder(), { "config.json": config }));
  hub.push("acme/gpt2", writeTinyModel("gpt2", newFolder()));
  const cut = writeTinyModel("llama", newFolder());
  truncateSync(join(cut, "model.safetensors"), 100_000);
  hub.push("acme/cut", cut);

  const env = { HF_ENDPOINT: hub.url, PILOTLIGHT_API_KEY: "sk-test-key", PILOTLIGHT_MAX_QUEUE: "8" };
  server = await startServer({ home: newFolder(), args: ["--precision", "fp32"], env });
  client = server.client;
});
afterAll(async () => {
  await server.stop();
  hub.close();
});

openAiContract(() => server, { model, record });

test("a model's mirroring and compiling show their progress", async () => {
  await client.completions.create(greedy);
  expect(server.output.stderr).toMatch(/mirroring acme\/llama: 100%[\s\S]*compiling acme\/llama: 100%/);
});

test("an echoed prompt has PyTorch's log probabilities, and a prefix cache hit is counted once", async () => {
  const [{ logprobs }] = (await client.completions.create({ ...greedy, echo: true, logprobs: 1 })).choices;
  expect([logprobs.token_logprobs[0], logprobs.top_logprobs[0]]).toEqual([null, null]);
  expect(largestDifference(logprobs.token_logprobs.slice(1), record.logprobs)).toBeLessThan(1e-3);
  expect(logprobs.top_logprobs[200]).toEqual({ [logprobs.tokens[200]]: logprobs.token_logprobs[200] });

  const { usage } = await client.completions.create({ ...greedy, prompt: [record.prompt, [1, 2]], n: 2 });
  expect(usage.prompt_tokens_details.cached_tokens).toBe(record.prompt.length - 1);
});

test("bad requests get their statuses, streamed or not, while another stream goes on", async () => {
  const bystander = (await client.completions.create(endless))[Symbol.asyncIterator]();
  const cases = [
    [{ model: "../store" }, 400, /not a model name/],
    [{ model: undefined }, 400, /names no model/],
    [{ prompt: "x".repeat(20_000) }, 400, /20000 tokens.*16384 tokens/],
    [{ model: "acme/cut" }, 400, /model.safetensors is truncated/],
  ];
  for (const [fields, status, message] of cases) {
    for (const stream of [false, true]) {
      const refused = client.completions.create({ ...greedy, ...fields, stream });
      await expect(refused).rejects.toMatchObject({ status, message: expect.stringMatching(message) });
    }
  }
  await expect(client.chat.completions.create({ model: "acme/gpt2", messages })).rejects.toThrow(
    /400.*no chat template/,
  );

  expect((await client.completions.create(greedy)).choices[0].text).toBe(record.greedyText);
  expect((await bystander.next()).value.choices[0].finish_reason).toBeNull();
  expect(server.logs("model process ended")).toEqual([]);
  await bystander.return();
});

test.each([true, false])("a client that hangs up frees the queue (stream: %s)", async (stream) => {
  const isFull = () =>
    client.completions.create({ ...greedy, max_tokens: 1 }).then(
      () => false,
      ({ status }) => status === 429,
    );
  const hangUp = new AbortController();
  // A probe may be holding a queue slot when this arrives.
  const fill = () =>
    client.completions
      .create({ ...endless, stream }, { signal: hangUp.signal })
      .catch(({ status }) => status === 429 && fill());
  for (const _ of Array(8)) fill();
  await until(isFull);
  const cancelledJobs = () => server.logs("job").filter(({ outcome }) => outcome === "cancelled").length;
  const before = cancelledJobs();
  hangUp.abort();
  // The jobs would free the queue in the end by finishing, so they must be seen to be cancelled.
  await until(async () => cancelledJobs() > before + 1 && !(await isFull()));
  expect((await client.completions.create(greedy)).choices[0].text).toBe(record.greedyText);
});

test("a killed model ends its stream with an error, and the next request is answered", async () => {
  const stream = await client.completions.create(endless);
  process.kill(server.logs("loading model").find((line) => line.model === model).modelPid, "SIGKILL");
  await expect(new Response(stream.toReadableStream()).text()).rejects.toMatchObject({ code: "model_crashed" });
  expect((await client.completions.create(greedy)).choices[0].text).toBe(record.greedyText);
});

test("nothing that was printed holds the key", () => {
  expect(server.output.stderr).toContain("loading model");
  expect(server.output.stdout + server.output.stderr).not.toContain("sk-test-key");
});
