import { expect, test } from "vitest";
import { servedModels } from "../../functions/cli/commands/served-models.ts";
import { ModelResolver, STOCK_MODELS } from "../../layers/config/model-resolver.ts";
import { parseSettings } from "../../layers/config/settings.ts";

const servedBy = (environment, models = []) => servedModels(parseSettings({}, [environment]), models);

function defaultsOf(tasks, environment, models) {
  const resolver = new ModelResolver(servedBy(environment, models).names);
  return tasks.map((task) => resolver.defaultFor(task));
}

test.each([
  [{}, [], STOCK_MODELS.code, STOCK_MODELS.embedding],
  [{}, ["acme/first", "acme/second"], undefined, undefined],
  [{ PILOTLIGHT_CODE_MODEL: "acme/coder", PILOTLIGHT_EMBEDDING_MODEL: "./e" }, ["acme/first"], "acme/coder", "./e"],
  [{ PILOTLIGHT_UPSTREAM: "http://localhost:1" }, [], undefined, undefined],
])(
  "with %j and the models %j, code is completed by %s and texts embedded by %s",
  (environment, models, code, embedding) => {
    expect(defaultsOf(["code", "embedding"], environment, models)).toEqual([code, embedding]);
  },
);

test("images, speech and video default to the model in their setting, or else the host chooses", () => {
  const media = defaultsOf(["image", "speech", "video"], { PILOTLIGHT_SPEECH_MODEL: "acme/voice" }, ["acme/first"]);
  expect(media).toEqual([undefined, "acme/voice", undefined]);
  expect(defaultsOf(["image", "video"], {})).toEqual([STOCK_MODELS.image, STOCK_MODELS.video]);
});

test.each([
  ["Efficient-Large-Model/NVILA-15B", "NVILA-15B", "Efficient-Large-Model/NVILA-15B", undefined],
  ["VILA1.5-3B-AWQ", "VILA1.5-3B", "Efficient-Large-Model/VILA1.5-3B", "q4"],
  ["acme/tiny@v2", "tiny", "acme/tiny@v2", undefined],
  ["/runs/tuned-AWQ/", "tuned-AWQ", "/runs/tuned-AWQ/", undefined],
  ["/runs/tuned/checkpoint-500", "tuned_checkpoint-500", "/runs/tuned/checkpoint-500", undefined],
])("VILA's model path %s is loaded under the name %s", (VILA_MODEL_PATH, name, model, precision) => {
  expect(servedBy({ VILA_MODEL_PATH })).toMatchObject({
    settings: { aliases: [[name, model]], precision },
    names: { served: [name], aliases: [[name, expect.any(String)]] },
  });
});

test("a folder is found by its base name or its path, and a path is listed only when base names collide", () => {
  const { names, folders } = servedBy({}, ["/a/tuned", "/b/tuned"]);
  const resolver = new ModelResolver(names);
  const pathOf = (name) => folders.get(resolver.targetOf(name));
  expect(["Tuned", "/a/tuned", "/b/tuned", "/c/tuned"].map(pathOf)).toEqual([
    "/a/tuned",
    "/a/tuned",
    "/b/tuned",
    undefined,
  ]);
  expect(resolver.aliases).toEqual(["tuned", "/b/tuned"]);
});

test("an alias of a Hub model never leads to a folder of the same name", () => {
  const { names, folders } = servedBy({ PILOTLIGHT_ALIASES: "base=gpt2" }, ["/runs/gpt2"]);
  expect([new ModelResolver(names).targetOf("base"), [...folders.keys()]]).toEqual(["gpt2@main", ["gpt2"]]);
});

test.each([
  [{}, "acme/big=https://huggingface.co/acme/small", [], [["acme/big", "acme/small"]]],
  [{ draftModel: "/runs/small" }, "", ["/runs/big", "acme/other"], [["big", "small"]]],
  [{ draftModel: "fast" }, "", ["acme/big@v2"], [["acme/big@v2", "acme/small@main"]]],
  [{}, "/runs/tuned/=gpt2", [], [["mine", "gpt2"]]],
  [{}, "mine=fast", [], [["mine", "acme/small@main"]]],
])("the draft models of %j and %j, with the models %j, are %j", (flags, PILOTLIGHT_DRAFT_MODELS, models, pairs) => {
  const environment = { PILOTLIGHT_DRAFT_MODELS, PILOTLIGHT_ALIASES: "fast=acme/small,mine=/runs/tuned" };
  expect(servedModels(parseSettings(flags, [environment]), models).settings.draftModels).toEqual(pairs);
});

test("a draft model is refused without a model to draft for", () => {
  expect(() => servedModels(parseSettings({ draftModel: "acme/small" }, []), [])).toThrow(/the first --model/);
  expect(() => servedBy({ PILOTLIGHT_DRAFT_MODELS: "acme/small" })).toThrow(/use model=draft/);
});
