import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseSettings } from "../../layers/config/settings.ts";

test("with nothing set, the server is on loopback at 8000, and leaves the precision to each model", () => {
  expect(parseSettings({}, [])).toMatchObject({ host: "127.0.0.1", port: 8000, apiKeys: [] });
  expect(parseSettings({}, []).precision).toBeUndefined();
});

test("a flag overrides the environment, which overrides a file, and a blank value is unset", () => {
  const environment = {
    PILOTLIGHT_PORT: "2",
    PILOTLIGHT_THREADS: " 2 ",
    PILOTLIGHT_MAX_QUEUE: "",
    HF_API_TOKEN: "near",
  };
  const file = { PILOTLIGHT_PORT: "3", PILOTLIGHT_THREADS: "3", PILOTLIGHT_MAX_QUEUE: "3", HF_TOKEN: "far" };
  expect(parseSettings({ port: "1" }, [environment, file])).toMatchObject({
    port: 1,
    threads: 2,
    maxQueue: 3,
    hubToken: "near",
  });
});

test("lists and URLs are read as people type them", () => {
  const environment = {
    PILOTLIGHT_API_KEY: "a, b,",
    PILOTLIGHT_ALIASES: "fast = org/x, here=./a=b",
    HF_ENDPOINT: "http://localhost:1/hub/",
  };
  expect(parseSettings({}, [environment])).toMatchObject({
    apiKeys: ["a", "b"],
    aliases: [
      ["fast", "org/x"],
      ["here", "./a=b"],
    ],
    hubUrl: "http://localhost:1/hub",
  });
});

test.each([
  [{ S3_BUCKET_NAME: "models" }, { store: "s3://models" }],
  [{ GCS_BUCKET_NAME: "gs://models/a" }, { store: "gs://models/a" }],
  [{ GCS_BUCKET_NAME: "models", PILOTLIGHT_STORE: "here" }, { store: "here" }],
  [
    { VILA_HOST: "::1", VILA_PORT: "1", PILOTLIGHT_PORT: "2" },
    { host: "::1", port: 2 },
  ],
  [
    { PILOTLIGHT_CORS_ORIGINS: "HTTPS://Example.com:443/, http://[::1]:3000, app://notes, *" },
    { corsOrigins: ["https://example.com", "http://[::1]:3000", "app://notes", "*"] },
  ],
  [{ VILA_CONV_MODE: "llama_3" }, { convMode: "llama_3" }],
  [{ PILOTLIGHT_MAX_MODEL_SIZE: "1.5 GB" }, { maxModelBytes: 1.5e9 }],
  [{ PILOTLIGHT_MAX_MODEL_SIZE: "2Mib" }, { maxModelBytes: 2 * 1024 * 1024 }],
])("%o means %o", (environment, settings) => {
  expect(parseSettings({}, [environment])).toMatchObject(settings);
});

test.each([
  [{ port: "http" }, {}, '--port is "http": use a whole number from 0 to 65535.'],
  [{ convMode: "chatty" }, {}, /--conv-mode is "chatty": use auto, vicuna_v1/],
  [{ device: "tpu" }, {}, /--device is "tpu": use auto, cpu, webgpu or cuda/],
  [{}, { PILOTLIGHT_PRECISION: "q3" }, /PILOTLIGHT_PRECISION is "q3": use fp32, fp16, q8 or q4/],
  [{}, { PILOTLIGHT_STORE: "ftp://bucket" }, /PILOTLIGHT_STORE.*use a folder, s3:/],
  [{}, { S3_BUCKET_NAME: "my bucket" }, /S3_BUCKET_NAME is "my bucket"/],
  [{}, { PILOTLIGHT_MAX_MODEL_SIZE: "big" }, /use a size/],
  [{}, { PILOTLIGHT_ALLOWED_MODELS: "a/b c/d" }, /commas between/],
  [{}, { GOOGLE_APPLICATION_CREDENTIALS_JSON: '{"private_key": secret' }, /^GOOGLE_\w+ is not valid: [^"]*$/],
  [{}, { PILOTLIGHT_CORS_ORIGINS: "localhost:3000" }, /"localhost:3000": use origins such as http:/],
  [{}, { PILOTLIGHT_CORS_ORIGINS: "https://example.com/app" }, /with no path/],
  [{}, { PILOTLIGHT_ALIASES: "fast" }, /name=model/],
  [{}, { PILOTLIGHT_API_KEY: "," }, "PILOTLIGHT_API_KEY is not valid: give at least one key."],
  [{}, { HF_TOKEN: "$TEAM_TOKEN" }, /^HF_TOKEN is not valid: it names a variable/],
  [{}, { PILOTLIGHT_STORE: `$\{HOME}/models` }, /^PILOTLIGHT_STORE is .*: it names a variable/],
  [{}, { PILOTLIGHT_CACHE: "$HOME/cache" }, /^PILOTLIGHT_CACHE is .*: it names a variable/],
  [{}, { HF_TOKEN: "hf_sec ret" }, /^HF_TOKEN is not valid: [^"]*$/],
])("a bad value is named with its origin and the fix, unless it is a secret (%#)", (flags, environment, message) => {
  expect(() => parseSettings(flags, [environment])).toThrow(message);
});

test.each([
  ["PILOTLIGHT_API_KEYS", "PILOTLIGHT_API_KEY"],
  ["PILOTLIGHT_APIKEY", "PILOTLIGHT_API_KEY"],
  ["PILOTLIGHT_KEY", "PILOTLIGHT_API_KEY"],
  ["pilotlight_api_key", "PILOTLIGHT_API_KEY"],
  ["PILOTLIGHT_PRESICION", "PILOTLIGHT_PRECISION"],
  ["PILOTLIGHT_CACHE_DIR", "PILOTLIGHT_CACHE"],
  ["PILOTLIGHT_HF_TOKEN", "HF_TOKEN"],
])("%s is an error that suggests %s, and does not show its value", (name, nearest) => {
  expect(() => parseSettings({}, [{}, { [name]: "secret" }])).toThrow(
    new RegExp(`^${name} is not a setting. Did you mean ${nearest}\\? If not, unset it.$`),
  );
});

test("Kubernetes' variables for services named after Pilotlight are ignored", () => {
  const links = (service) => ({
    [`${service}_SERVICE_HOST`]: "10.0.0.11",
    [`${service}_SERVICE_PORT`]: "80",
    [`${service}_SERVICE_PORT_HTTP`]: "80",
    [`${service}_PORT`]: "tcp://10.0.0.11:80",
    [`${service}_PORT_80_TCP`]: "tcp://10.0.0.11:80",
    [`${service}_PORT_80_TCP_PROTO`]: "tcp",
    [`${service}_PORT_80_TCP_PORT`]: "80",
    [`${service}_PORT_80_TCP_ADDR`]: "10.0.0.11",
  });
  const environment = { ...links("PILOTLIGHT"), ...links("PILOTLIGHT_GPU") };
  expect(parseSettings({}, [environment])).toEqual(parseSettings({}, []));
  expect(parseSettings({}, [environment, { PILOTLIGHT_PORT: "9" }]).port).toBe(9);
});

test("every variable that the stack sets is known", () => {
  const folders = ["infra", "layers/fleet"].map((folder) => join(import.meta.dirname, "../..", folder));
  const files = folders.flatMap((folder) =>
    readdirSync(folder, { recursive: true })
      .filter((name) => name.endsWith(".ts"))
      .map((name) => join(folder, name)),
  );
  const names = new Set(files.flatMap((file) => readFileSync(file, "utf8").match(/PILOTLIGHT_[A-Z_]+/g) ?? []));
  const isUnknown = (name) => {
    try {
      return !parseSettings({}, [{ [name]: "1" }]);
    } catch ({ message }) {
      return message.includes("is not a setting");
    }
  };
  expect(names).toContain("PILOTLIGHT_ASSIGNMENT");
  expect([...names].filter(isUnknown)).toEqual([]);
});
