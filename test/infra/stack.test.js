import { execFile } from "node:child_process";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { runInNewContext } from "node:vm";
import { IgnoreStrategy } from "aws-cdk-lib/core";
import { validate } from "dockerfile-utils";
import { beforeAll, expect, test, vi } from "vitest";
import { LLAMA_CPP } from "../../layers/models/describe/tables/llama-cpp.ts";
import { VLLM } from "../../layers/models/describe/tables/vllm.ts";
import { stagesOf } from "../cloud/aws/image.js";
import { expectNoReplacement } from "../support/aws/released.js";
import { synthesize } from "../support/aws/synthesize.js";
import { scratchFolders } from "../support/scratch.js";

// A synthesis takes seconds of processor time, and many times as long on a busy machine.
vi.setConfig({ hookTimeout: 600_000 });

const newFolder = scratchFolders();

/** None of these costs anything by the hour. Before a type joins them, look up its price. */
const NOT_HOURLY = `
  CDK::Metadata CloudWatch::Alarm CloudWatch::Dashboard DynamoDB::Table EC2::InternetGateway EC2::Route EC2::RouteTable
  EC2::SecurityGroup EC2::SecurityGroupEgress EC2::SecurityGroupIngress EC2::Subnet EC2::SubnetRouteTableAssociation
  EC2::VPC EC2::VPCEndpoint EC2::VPCGatewayAttachment ECS::CapacityProvider ECS::Cluster ECS::TaskDefinition
  IAM::InstanceProfile IAM::Policy IAM::Role Lambda::EventInvokeConfig Lambda::Function Lambda::Permission Lambda::Url
  Custom::ClusterDrain Custom::EcsServiceRole Custom::PoolDrain
  Logs::LogGroup S3::Bucket S3::BucketPolicy Scheduler::Schedule SecretsManager::Secret StepFunctions::StateMachine`
  .trim()
  .split(/\s+/);

/** The build that each release of llama.cpp was made from. */
const LLAMA_CPP_BUILDS = { "v0.9.0": "b12110" };

let folder;
let template;
const entriesOf = (type) => Object.entries(template.Resources).filter(([, { Type }]) => Type === `AWS::${type}`);
const propertiesOf = (type) => entriesOf(type).map(([, { Properties }]) => Properties);
const named = (type, name) => entriesOf(type).find(([id]) => id.includes(name))[1].Properties;

/** The resources that CloudFormation makes before this one, and deletes after it. */
function dependenciesOf(start) {
  const found = new Set([start]);
  for (const id of found) {
    const { Properties = {}, DependsOn = [] } = template.Resources[id];
    const referred = [...JSON.stringify(Properties).matchAll(/"(?:Ref":|Fn::GetAtt":\[)"(\w+)"/g)].map(([, to]) => to);
    for (const other of [...DependsOn, ...referred]) found.add(other);
  }
  return found;
}

// The toolkit itself, with no credentials and a PATH without Docker. The tests' setup has built dist/.
beforeAll(async () => {
  folder = newFolder();
  const toolkit = join(dirname(createRequire(import.meta.url).resolve("aws-cdk/package.json")), "bin/cdk");
  const args = [
    toolkit,
    "synth",
    "--quiet",
    "--strict",
    "--output",
    folder,
    "--app",
    `"${process.execPath}" dist/infra/app.js`,
  ];
  const env = {
    HOME: newFolder(),
    PATH: newFolder(),
    AWS_EC2_METADATA_DISABLED: "true",
    CDK_DISABLE_CLI_TELEMETRY: "true",
  };
  await promisify(execFile)(process.execPath, args, { env });
  template = JSON.parse(readFileSync(join(folder, "Pilotlight.template.json"), "utf8"));
});

test("the default stack holds nothing that is billed by the hour", () => {
  const types = new Set(Object.values(template.Resources).map(({ Type }) => Type.replace(/^AWS::/, "")));
  expect([...types].filter((type) => !NOT_HOURLY.includes(type))).toEqual([]);
  expect(propertiesOf("EC2::VPCEndpoint").map(({ VpcEndpointType }) => VpcEndpointType)).toEqual([
    "Gateway",
    "Gateway",
  ]);
  expect(propertiesOf("DynamoDB::Table")).toMatchObject([{ BillingMode: "PAY_PER_REQUEST" }]);
  expect(propertiesOf("ECS::CapacityProvider")).toMatchObject([
    { ManagedInstancesProvider: { InfrastructureOptimization: { ScaleInAfter: 60 } } },
  ]);
  for (const { ReservedConcurrentExecutions } of propertiesOf("Lambda::Function"))
    expect(ReservedConcurrentExecutions).toBeUndefined();
});

test("a stack of the first release updates to this one with nothing stateful replaced", () => {
  expectNoReplacement(template, "default");
});

test("the table, which has the keys and their usage, outlives the stack and has backups", () => {
  expect(entriesOf("DynamoDB::Table")[0][1]).toMatchObject({
    DeletionPolicy: "RetainExceptOnCreate",
    UpdateReplacePolicy: "Retain",
    Properties: { PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true } },
  });
});

test("the bucket is encrypted and private, outlives the stack, and expires only what is temporary", () => {
  const [[, { DeletionPolicy, UpdateReplacePolicy, Properties }]] = entriesOf("S3::Bucket");
  expect([DeletionPolicy, UpdateReplacePolicy]).toEqual(["RetainExceptOnCreate", "Retain"]);
  expect(Properties.BucketEncryption).toBeDefined();
  expect(Object.values(Properties.PublicAccessBlockConfiguration)).toEqual([true, true, true, true]);
  const { Rules } = Properties.LifecycleConfiguration;
  expect(Rules.filter((rule) => rule.AbortIncompleteMultipartUpload)).toHaveLength(1);
  const expiring = Rules.filter((rule) => rule.ExpirationInDays).map(({ Prefix }) => Prefix);
  expect(expiring).toEqual(["drafts/", "claims/", "runs/", "reports/", "media/", "batches/uploads/"]);
});

test("the only way into the network is from the relay to a worker, and workers have no route out", () => {
  expect(propertiesOf("EC2::SecurityGroup").flatMap((group) => group.SecurityGroupIngress ?? [])).toEqual([]);
  const groupOf = (name) => ({ "Fn::GetAtt": [expect.stringContaining(`Network${name}`), "GroupId"] });
  expect(propertiesOf("EC2::SecurityGroupIngress")).toMatchObject([
    { GroupId: groupOf("Workers"), SourceSecurityGroupId: groupOf("Relay") },
  ]);
  expect(named("Lambda::Function", "Relay").VpcConfig.SecurityGroupIds).toEqual([groupOf("Relay")]);
  for (const { RouteTableId } of propertiesOf("EC2::Route")) expect(RouteTableId.Ref).toContain("HostsSubnet");
  expect(JSON.stringify(named("Lambda::Function", "Gateway").Environment)).toMatch(/^(?!.*HostsSubnet).*WorkersSubnet/);
});

test("hosts wait for their route to the internet, and have a role that ECS may pass", () => {
  const [[, { DependsOn }]] = entriesOf("ECS::CapacityProvider");
  expect(DependsOn).toEqual(expect.arrayContaining(entriesOf("EC2::Route").map(([id]) => id)));
  expect(named("IAM::Role", "HostRole").RoleName["Fn::Join"][1][0]).toMatch(/^ecsInstanceRole/);
});

test("both clusters wait for ECS's service-linked role, which takes nothing that the stack shares", () => {
  const [id, { Properties }] = Object.entries(template.Resources).find(
    ([, { Type }]) => Type === "Custom::EcsServiceRole",
  );
  expect(Properties.ServiceToken["Fn::GetAtt"][0]).toMatch(/^PilotlightWorkers/);
  expect(entriesOf("ECS::Cluster").map(([cluster]) => dependenciesOf(cluster).has(id))).toEqual([true, true]);
});

test.each([
  ["Create", undefined, "SUCCESS"],
  ["Create", "InvalidInputException", "SUCCESS"],
  ["Create", "AccessDenied", "SUCCESS"],
  ["Create", "ServiceFailureException", "FAILED"],
  ["Delete", "ServiceFailureException", "SUCCESS"],
])("the service-linked role's %s, where IAM throws %s, is a %s", async (RequestType, name, Status) => {
  const create = vi.fn(() => name && Promise.reject({ name }));
  class IAM {
    createServiceLinkedRole = create;
  }
  const fetch = vi.fn(() => ({ ok: true }));
  const exports = {};
  runInNewContext(named("Lambda::Function", "EcsRole").Code.ZipFile, {
    require: () => ({ IAM }),
    exports,
    fetch,
    Buffer,
  });
  await exports.handler({ RequestType, RequestId: "a" });
  expect(create.mock.calls).toEqual(RequestType === "Create" ? [[{ AWSServiceName: "ecs.amazonaws.com" }]] : []);
  const reply = JSON.parse(fetch.mock.calls[0][1].body);
  expect(reply).toEqual({ Status, RequestId: "a", PhysicalResourceId: "ecs.amazonaws.com" });
});

test("compile tasks are stopped before their cluster, the state machines and the right to stop them go", () => {
  const [id] = Object.entries(template.Resources).find(([, { Type }]) => Type === "Custom::ClusterDrain");
  const held = [...dependenciesOf(id)];
  for (const name of [
    "CompilerCluster[\\dA-F]{8}",
    "CompilerClusterDrainPolicy",
    "MirroringSync[\\dA-F]{8}",
    "MirroringBulk[\\dA-F]{8}",
  ])
    expect(held).toContainEqual(expect.stringMatching(name));
});

test("a pool is drained before anything goes that its workers, its instances or the drain itself need", () => {
  const [id] = Object.entries(template.Resources).find(([, { Type }]) => Type === "Custom::PoolDrain");
  const needed = Object.keys(template.Resources).filter(
    (other) => /^Pilotlight(Network|Registry|Workers)/.test(other) && other !== id,
  );
  expect(needed.length).toBeGreaterThan(40);
  const outlasting = dependenciesOf(id);
  expect(needed.filter((other) => !outlasting.has(other))).toEqual([]);
});

test("the relay may describe its subnets, and the sweep's alarm counts throttles", () => {
  expect(named("IAM::Policy", "Relay").PolicyDocument.Statement).toContainEqual(
    expect.objectContaining({ Action: "ec2:DescribeSubnets", Resource: "*" }),
  );
  const { Metrics } = named("CloudWatch::Alarm", "SweepFailing");
  expect(Metrics.flatMap(({ MetricStat }) => MetricStat?.Metric.MetricName ?? [])).toEqual(["Errors", "Throttles"]);
});

test("a mirror's task is retried after middy's early timeout", () => {
  const definition = named("StepFunctions::StateMachine", "Sync").DefinitionString["Fn::Join"][1].join("");
  const retries = definition.match(/"ErrorEquals":\[[^\]]*"Sandbox.Timedout"[^\]]*\]/g);
  expect(retries).toEqual(new Array(5).fill(expect.stringContaining('"TimeoutError"')));
});

test("the default worker asks for a GPU and for CUDA by name", () => {
  const [{ ResourceRequirements, Environment }] = propertiesOf("ECS::TaskDefinition")[0].ContainerDefinitions;
  expect(ResourceRequirements).toEqual([{ Type: "GPU", Value: "1" }]);
  expect(Environment).toContainEqual({ Name: "PILOTLIGHT_DEVICE", Value: "cuda" });
});

test("the pool has a task for each engine, and pulls the releases that models are judged by", () => {
  const tasks = entriesOf("ECS::TaskDefinition");
  expect(tasks[0][0]).toBe("PilotlightWorkersPoolsdefaultTask3ED18DF1");
  const workers = tasks.slice(0, 3).map(([, { Properties }]) => Properties.ContainerDefinitions[0]);
  expect(workers).toMatchObject([
    { Image: { "Fn::Sub": expect.stringContaining(".dkr.ecr.") } },
    { Image: `ghcr.io/ggml-org/llama.cpp:server-cuda-${LLAMA_CPP_BUILDS[LLAMA_CPP.version]}` },
    { Image: `vllm/vllm-openai:v${VLLM.version}` },
  ]);
  const { dockerImages } = JSON.parse(readFileSync(join(folder, "Pilotlight.assets.json"), "utf8"));
  expect(Object.values(dockerImages).map(({ source }) => source.dockerBuildTarget)).toEqual(["gpu", "cpu"]);
});

test("in an engine's image the worker is not root, has a GPU and shared memory, and mounts nothing of the host's", () => {
  const outside = propertiesOf("ECS::TaskDefinition").slice(1, 3);
  expect(outside).toHaveLength(2);
  for (const { ContainerDefinitions, Volumes } of outside) {
    expect(Volumes).toEqual([{ Name: "pilotlight" }]);
    expect(ContainerDefinitions[0]).toMatchObject({
      User: expect.stringMatching(/^[1-9]/),
      StopTimeout: 120,
      ResourceRequirements: [{ Type: "GPU", Value: "1" }],
      LinuxParameters: { InitProcessEnabled: true, Tmpfs: [{ ContainerPath: "/dev/shm", Size: 8192 }] },
    });
  }
});

test("every log expires, and no policy allows every action of a service", () => {
  expect(new Set(propertiesOf("Logs::LogGroup").map(({ RetentionInDays }) => RetentionInDays))).toEqual(new Set([30]));
  const actions = propertiesOf("IAM::Policy").flatMap(({ PolicyDocument }) =>
    PolicyDocument.Statement.flatMap(({ Action }) => Action),
  );
  expect(actions.length).toBeGreaterThan(20);
  expect(actions.filter((action) => action.includes("*"))).toEqual([]);
});

test("the outputs give the URL, and a command for the key in place of the key", () => {
  expect(Object.keys(template.Outputs)).toEqual([
    "PilotlightUrl",
    "PilotlightApiKeyCommand",
    "PilotlightStore",
    "PilotlightAlarms",
    "PilotlightResources",
  ]);
  expect(template.Outputs.PilotlightAlarms.Value).toMatch(/^Nobody is told.*alarmEmail/);
  expect(JSON.stringify(template.Outputs.PilotlightApiKeyCommand)).toContain("aws secretsmanager get-secret-value");
  expect(JSON.stringify(template)).not.toContain("{{resolve:");
});

test("the model function fits a new account and Lambda's limit on a zip, and holds only Linux's binaries for x86", () => {
  const [, { Properties, Metadata }] = entriesOf("Lambda::Function").find(([id]) => id.includes("Models"));
  expect(Properties).toMatchObject({ MemorySize: 3008, Architectures: ["x86_64"], EphemeralStorage: { Size: 10_240 } });
  expect(Properties.VpcConfig).toBeUndefined();
  const asset = join(folder, Metadata["aws:asset:path"]);
  const paths = readdirSync(asset, { recursive: true });
  expect(paths.reduce((sum, path) => sum + statSync(join(asset, path)).size, 0)).toBeLessThan(250 * 2 ** 20);
  const binaries = paths.filter((path) => /\.(node|dylib|dll|so[.\d]*)$/.test(path));
  expect(binaries).toEqual(new Array(6).fill(expect.stringMatching(/linux.x64/)));
});

test("no other function's bundle holds or loads native code", () => {
  for (const [, { Metadata }] of entriesOf("Lambda::Function").filter(([id]) => !/Models|EcsRole/.test(id))) {
    const asset = join(folder, Metadata["aws:asset:path"]);
    for (const name of readdirSync(asset)) {
      expect(name).toMatch(/\.js(on)?$/);
      expect(readFileSync(join(asset, name), "utf8")).not.toMatch(/(import|from|require)\(?"onnxruntime/);
    }
  }
});

test("the Dockerfile passes its linter, and its images do not run as root", () => {
  const dockerfile = readFileSync("infra/Dockerfile", "utf8");
  expect(validate(dockerfile)).toEqual([]);
  expect(validate(dockerfile.replace("COPY code/ code/", "COPY code/"))).not.toEqual([]);
  const stages = stagesOf("infra");
  const userOf = (target) => stages.get(target).findLast((line) => line.getKeyword() === "USER");
  for (const target of ["cpu", "gpu", "serve", "serve-cuda"])
    expect(userOf(target).getArgumentsContent()).toBe("10001");
});

test("a server's image is built from the source alone, and from no secret or store beside it", () => {
  const context = IgnoreStrategy.docker(process.cwd(), readFileSync(".dockerignore", "utf8").split("\n"));
  const source = [".npmrc", "package-lock.json", "tsconfig.json", "layers/core/job.ts", "playground/index.html"];
  const others = [".env", "infra/.env.local", ".git/config", "store/keys/a.json", "node_modules/a/a.js", "dist/a.js"];
  expect([...source, ...others].filter((path) => !context.ignores(join(process.cwd(), path)))).toEqual(source);
});

test("a mistake in cdk.json is one line that names the fix", async () => {
  await expect(synthesize(newFolder(), { pools: { default: { idleSeconds: "5m" } } })).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^cdk\.json.*pools\.default\.idleSeconds: use a whole number[^\n]*\n$/),
  });
});
