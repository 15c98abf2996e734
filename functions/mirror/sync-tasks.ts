import * as z from "zod";
import type { Deployment } from "../../layers/config/deployment.ts";
import { MirrorRequest } from "../../layers/config/mirror-request.ts";
import { BULK_MODELS_AT_ONCE } from "../../layers/config/resources.ts";
import { PilotlightError } from "../../layers/core/errors.ts";
import { isSameName, parseHubName, withoutHost } from "../../layers/core/model-name.ts";
import type { ModelMetadata } from "../../layers/core/model-source.ts";
import { MirrorRef, progressWriter } from "../../layers/fleet/mirrors.ts";
import type { Route } from "../../layers/fleet/pool/route.ts";
import type { Table } from "../../layers/fleet/pool/table.ts";
import { isAdapter } from "../../layers/formats/adapter.ts";
import { describeModel } from "../../layers/models/describe/describe.ts";
import { sumOf } from "../../layers/models/describe/weights.ts";
import { inspectBase } from "../../layers/store/catalog/inspect.ts";
import { withMetadata } from "../../layers/store/catalog/metadata.ts";
import { BulkRun, RunEntry } from "../../layers/store/cloud/bulk.ts";
import { partitionLimit } from "../../layers/store/cloud/partitions.ts";
import { Partition, Sync } from "../../layers/store/cloud/sync.ts";
import { checkSize, deployedFetchPolicy } from "../../layers/store/pull/fetch-policy.ts";
import { Outcome, outcomeOf, outcomeOfError } from "../../layers/store/pull/mirror.ts";
import { planUnderPolicy } from "../../layers/store/pull/pull-through.ts";
import type { StepContext } from "../../layers/store/steps/context.ts";
import { missingFiles, type Plan, plan, snapshotOf, totalBytes } from "../../layers/store/steps/plan.ts";
import { Caught, errorOf } from "../shared/task-errors.ts";
import { routeModel } from "../shared/vet.ts";
import { CompileSteps, compileStepsOf } from "./compile-steps.ts";
import { sizeLastPolicy } from "./size-last-policy.ts";

/** After this a task starts nothing new. What it has started may take another ten minutes, before Lambda's limit. */
const TASK_MS = 4 * 60 * 1000;

/** An execution's input. It has a `ticket` if requests wait for it, and an `entry` if it is part of a bulk run. */
const SyncInput = MirrorRequest.pick({ allFiles: true, force: true, maxModelSize: true }).extend({
  model: z.string(),
  ticket: MirrorRef.optional(),
  entry: RunEntry.optional(),
  /** For a model that was pushed, of which there is nothing to copy. */
  compileOnly: z.boolean().optional(),
});

export interface TaskServices {
  context: StepContext;
  table: Table;
  settings: Deployment;
  /** The account's Lambda concurrency. Only a plan needs it. */
  concurrency?: number;
}

/** The tasks of the state machine that syncs one model. Each takes the previous state, and returns the next. */
export function syncTasks(services: TaskServices, run: string, input: unknown) {
  const { context, table, settings, concurrency = Infinity } = services;
  const {
    model,
    ticket,
    entry,
    compileOnly,
    maxModelSize = settings.maxModelSize,
    ...options
  } = SyncInput.parse(input);
  const progress = ticket && progressWriter(table, ticket, model);

  /** A request's model is vetted for its job and the pools, which gives its route. */
  async function makePlan(): Promise<{ planned: Plan; route?: Route }> {
    const name = parseHubName(model, context.hub.url);
    if (!ticket) {
      const planned = await plan(context, name, await snapshotOf(context, name), options);
      checkSize(planned.id, totalBytes(planned.files), maxModelSize, "maxModelSize");
      return { planned };
    }
    const { job, adapter } = ticket;
    // The Hub routes pass on any model that the operator has allowed by its exact name, even if no pool could run it.
    const isNamed = settings.allowedModels?.some((allowed) => isSameName(withoutHost(allowed), name.repository));
    if (adapter || (!job && isNamed)) {
      return { planned: await planUnderPolicy(deployedFetchPolicy(settings), context, name) };
    }

    const { policy, checkModelSize } = sizeLastPolicy(settings);
    let route: Route | undefined;
    const vet = async (metadata: ModelMetadata, base?: ModelMetadata) => {
      const description = await describeModel(metadata);
      route = routeModel(description, name, job ?? description.jobs[0] ?? "text", settings);
      if (base && !base.stored) checkModelSize(base.id, sumOf(base.fileSizes));
    };
    const planned = await planUnderPolicy(policy, context, name, async (candidate) => {
      await withMetadata(context, candidate, (metadata) =>
        isAdapter(metadata.fileSizes.keys()) ? inspectBase({ context, policy }, metadata, vet) : vet(metadata),
      );
      checkModelSize(candidate.id, totalBytes(candidate.files));
    });
    return { planned, route };
  }

  /** A request that has no function to go to has woken a worker, which compiles sooner than a task could start. */
  async function compileSteps(): Promise<CompileSteps> {
    const steps = await compileStepsOf(
      context.store,
      parseHubName(ticket?.adapter ?? model, context.hub.url),
      settings,
    );
    return ticket?.job && !steps.function ? {} : steps;
  }

  return {
    async plan() {
      if (compileOnly) return { copies: [], seals: [] };
      const { planned, route } = await makePlan();
      const maxPartitions = partitionLimit(concurrency, entry ? BULK_MODELS_AT_ONCE : 1);
      const partitions = await Sync.begin(context, run, planned, maxPartitions);
      await progress?.planned(totalBytes(missingFiles(planned)), route);
      return partitions;
    },

    async copy(state: unknown) {
      const sync = await Sync.resume(context, run);
      return sync.copy(Partition.parse(state), AbortSignal.timeout(TASK_MS), (bytes) => progress?.copied(bytes));
    },

    /** The task that verifies and publishes large files. */
    async seal(state: unknown) {
      const sync = await Sync.resume(context, run);
      return sync.verify(Partition.parse(state), AbortSignal.timeout(TASK_MS));
    },

    /** As on a laptop, a request never moves a name to a newer commit, and a mirror does. */
    async publish() {
      const sync = compileOnly ? undefined : await Sync.resume(context, run);
      await sync?.publish({ move: !ticket });
      const compile = settings.compileAhead ? await compileSteps() : {};
      if (compile.function) await progress?.compiling();
      const outcome: Outcome = sync ? outcomeOf(sync.plan) : { model, result: "unchanged" };
      return { ...outcome, compile };
    },

    /** Records the outcome. A refused model is no fault of the state machine's, and raises no alarm. */
    async end(state: unknown) {
      const result = z.union([z.tuple([Outcome.extend({ compile: CompileSteps.optional() })]), Caught]).parse(state);
      const ending = Array.isArray(result) ? result[0] : errorOf(result);
      const error = ending instanceof PilotlightError ? ending : undefined;
      const outcome = ending instanceof PilotlightError ? outcomeOfError(model, ending) : Outcome.parse(ending);
      const compile = ending instanceof PilotlightError ? undefined : ending.compile;
      if (entry) await new BulkRun(context.store, entry.run).putOutcome(entry.index, outcome);
      await progress?.ended(error?.toFailure());
      return { ...outcome, compile, fault: (error?.status ?? 0) >= 500 };
    },
  };
}
