import { Size, Stack } from "aws-cdk-lib";
import { Grant } from "aws-cdk-lib/aws-iam";
import { Architecture, Code } from "aws-cdk-lib/aws-lambda";
import { Construct } from "constructs";
import { type Deployment, functionPoolsOf } from "../../layers/config/deployment.ts";
import { FUNCTION_DISK_MIB, type FunctionPool, functionMachineOf } from "../../layers/config/function-pool.ts";
import { CANCELLED_PARTITION } from "../../layers/config/resources.ts";
import type { ModelStore } from "../base/model-store.ts";
import type { Registry } from "../base/registry.ts";
import { acknowledge } from "../common/acknowledge.ts";
import { withScratchFolder } from "../common/bundle.ts";
import { Handler, LONGEST_INVOCATION } from "../common/handler.ts";
import { bundleModelHost } from "../common/model-host-bundle.ts";
import { addNativePackages } from "./native-packages.ts";

export interface ModelFunctionsProps {
  settings: Deployment;
  store: ModelStore;
  registry: Registry;
}

/** A Lambda function for each pool whose device is `lambda`. They share one zip, which is made without Docker. */
export class ModelFunctions extends Construct {
  /** By pool. */
  readonly handlers = new Map<string, Handler>();

  constructor(scope: Construct, id: string, props: ModelFunctionsProps) {
    super(scope, id);
    const pools = functionPoolsOf(props.settings);
    if (pools.length === 0) return;
    const group = new Construct(this, "Pools");
    withScratchFolder((folder) => {
      bundleModelHost({ index: "functions/model/main.js" }, folder);
      addNativePackages(folder);
      const code = Code.fromAsset(folder);
      for (const [name, pool] of pools) this.handlers.set(name, createHandler(group, name, { ...props, pool, code }));
    });
  }

  /** The functions' names, by pool. */
  get names(): Record<string, string> {
    return Object.fromEntries([...this.handlers].map(([pool, handler]) => [pool, handler.function.functionName]));
  }

  grantCall({ function: caller }: Handler): void {
    const resourceArns = [...this.handlers.values()].map((handler) => handler.function.functionArn);
    if (resourceArns.length === 0) return;
    Grant.addToPrincipal({ grantee: caller, actions: ["lambda:InvokeFunction"], resourceArns });
    caller.addEnvironment("PILOTLIGHT_FUNCTIONS", Stack.of(this).toJsonString(this.names));
  }
}

function createHandler(scope: Construct, id: string, props: ModelFunctionsProps & { pool: FunctionPool; code: Code }) {
  const { settings, store, registry, pool, code } = props;
  const handler = new Handler(scope, id, {
    program: { code, handler: "code/index.handler" },
    settings,
    // Users report that ONNX Runtime cannot read an Arm processor's description in Lambda.
    architecture: Architecture.X86_64,
    memorySize: pool.memorySize,
    ephemeralStorageSize: Size.mebibytes(FUNCTION_DISK_MIB),
    timeout: LONGEST_INVOCATION,
    environment: {
      PILOTLIGHT_STORE: store.url,
      PILOTLIGHT_TABLE: registry.table.tableName,
      PILOTLIGHT_CACHE: "/tmp/pilotlight",
      PILOTLIGHT_ENGINES: "builtin",
      PILOTLIGHT_DEVICE: "cpu",
      ...(pool.precision && { PILOTLIGHT_PRECISION: pool.precision }),
      PILOTLIGHT_MEMORY_MB: String(Math.floor(functionMachineOf(pool).memoryBytes / 1e6)),
      // A model stays loaded for as long as its instance is warm.
      PILOTLIGHT_IDLE_SECONDS: "0",
    },
  });
  store.grantRead(handler.role);
  store.grantWriteGraphs(handler.role);
  registry.grant(handler.role, ["GetItem"], [CANCELLED_PARTITION]);
  acknowledge(handler.role, "IAM5", "It reads any object of the store, and writes what it compiles.");
  return handler;
}
