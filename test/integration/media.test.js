import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { expectRecordedImage, mediaContract, pushMediaModels, RECORDED_IMAGE } from "../support/contracts/media.js";
import { scratchFolders } from "../support/scratch.js";
import { startFakeHub } from "../support/servers/fake-hub.js";
import { runCli, startServer } from "../support/servers/server.js";

const newFolder = scratchFolders();
const home = newFolder();

let hub;
let env;
let server;
beforeAll(async () => {
  hub = await startFakeHub();
  pushMediaModels(hub, newFolder());
  env = {
    HF_ENDPOINT: hub.url,
    PILOTLIGHT_DEVICE: "cpu",
    PILOTLIGHT_PRECISION: "fp32",
    PILOTLIGHT_MEDIA_NETWORKS: "127.0.0.1",
    PILOTLIGHT_SPEECH_MODEL: "acme/voice",
  };
  server = await startServer({ home, env });
});
afterAll(async () => {
  await server.stop();
  hub.close();
});

mediaContract(() => server);

test("run --out shows its steps, and writes diffusers' image", async () => {
  const { prompt, size, steps, guidance, negativePrompt: negative, seed } = RECORDED_IMAGE;
  const flags = { out: "a.png", size: `${size.width}x${size.height}`, steps, guidance, negative, seed };
  const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  const { code, stderr } = await runCli(["run", "acme/diffusion", prompt, ...args], { home, env });
  expect([code, stderr]).toEqual([0, expect.stringMatching(`step ${steps} of ${steps}\nWrote a.png\n$`)]);
  await expectRecordedImage(readFileSync(join(home, "a.png")));
});
