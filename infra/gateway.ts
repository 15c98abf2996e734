import { Duration } from "aws-cdk-lib";
import { type FunctionUrl, FunctionUrlAuthType, HttpMethod, InvokeMode, RecursiveLoop } from "aws-cdk-lib/aws-lambda";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import type { IStateMachine } from "aws-cdk-lib/aws-stepfunctions";
import type { Construct } from "constructs";
import type { Deployment } from "../layers/config/deployment.ts";
import {
  CANCELLED_PARTITION,
  KEY_USAGE_PARTITION,
  KEYS_PARTITION,
  MIRRORS_PARTITION,
  POOL_HEADER,
  RATE_LIMIT_HEADERS,
  USAGE_PARTITION,
  VIDEOS_PARTITION,
} from "../layers/config/resources.ts";
import type { ModelStore } from "./base/model-store.ts";
import type { Registry } from "./base/registry.ts";
import { acknowledge } from "./common/acknowledge.ts";
import { Handler, LONGEST_INVOCATION } from "./common/handler.ts";

export interface GatewayProps {
  settings: Deployment;
  store: ModelStore;
  registry: Registry;
  sync: IStateMachine;
}

/** The API's Function URL. It is public by default, since OpenAI's clients cannot sign. The function checks API keys. */
export class Gateway extends Handler {
  readonly url: FunctionUrl;
  readonly apiKey: Secret;

  constructor(scope: Construct, id: string, { settings, store, registry, sync }: GatewayProps) {
    super(scope, id, {
      program: "gateway",
      settings,
      memorySize: 1024,
      timeout: LONGEST_INVOCATION,
      // A runner of batches invokes its successor, which Lambda would take for a loop after 16 of them.
      recursiveLoop: RecursiveLoop.ALLOW,
      environment: { PILOTLIGHT_STORE: store.url, PILOTLIGHT_SYNC_MACHINE: sync.stateMachineArn },
    });
    store.grantRead(this.role, { withBatches: true });
    store.grantMedia(this.role);
    registry.grant(this.role, ["GetItem", "Query", "PutItem", "UpdateItem"], [MIRRORS_PARTITION]);
    registry.grant(this.role, ["GetItem", "Query", "PutItem", "UpdateItem", "DeleteItem"], [VIDEOS_PARTITION]);
    registry.grant(this.role, ["GetItem", "Query"], [KEYS_PARTITION]);
    registry.grant(this.role, ["GetItem", "Query", "UpdateItem"], [KEY_USAGE_PARTITION]);
    registry.grant(this.role, ["Query"], [USAGE_PARTITION]);
    registry.grant(this.role, ["GetItem", "PutItem"], [CANCELLED_PARTITION]);
    acknowledge(this.role, "IAM5", "Objects have no fixed names. The prefix bounds them.");
    sync.grantStartExecution(this.role);

    this.apiKey = new Secret(this, "ApiKey", {
      description: "The keys that Pilotlight's API accepts, with commas between",
      generateSecretString: { passwordLength: 48, excludePunctuation: true },
    });
    acknowledge(this.apiKey, "SMG4", "Clients hold the key, so a rotation would lock them out.");
    this.apiKey.grantRead(this.role);
    this.function.addEnvironment("PILOTLIGHT_API_KEY_SECRET", this.apiKey.secretArn);

    const cors = {
      allowedOrigins: settings.corsOrigins,
      allowedMethods: [HttpMethod.ALL],
      // In a browser the wildcard does not cover Authorization.
      allowedHeaders: ["authorization", "*"],
      exposedHeaders: ["x-request-id", "retry-after", "x-pilotlight-ignored", POOL_HEADER, ...RATE_LIMIT_HEADERS],
      maxAge: Duration.hours(1),
    };
    this.url = this.function.addFunctionUrl({
      authType: settings.auth === "key" ? FunctionUrlAuthType.NONE : FunctionUrlAuthType.AWS_IAM,
      invokeMode: InvokeMode.RESPONSE_STREAM,
      cors: settings.corsOrigins.length > 0 ? cors : undefined,
    });
  }
}
