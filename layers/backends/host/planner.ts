import { PilotlightError } from "../../core/errors.ts";
import type { JobKind, Status } from "../../core/job.ts";
import type { ModelDescription } from "../../core/model-description.ts";
import type {
  DownloadingModel,
  ModelMetadata,
  ModelSource,
  OpenedModel,
  OpenOptions,
} from "../../core/model-source.ts";
import type { Precision } from "../../core/precision.ts";
import { isConfigFile } from "../../formats/components.ts";
import { describeModel } from "../../models/describe/describe.ts";
import { draftBytesOf, explainDraft, vetTarget } from "../../models/describe/draft.ts";
import { checkJobKind } from "../../models/describe/placement.ts";
import { SingleFlight } from "../../system/single-flight.ts";
import type { LocalMachine, Plan } from "./local-machine.ts";

export interface ModelRequest {
  name: string;
  /** Absent for a model that is loaded ahead of any job. */
  kind?: JobKind;
  precision?: Precision;
  voice?: string;
  /** Fires when its job has ended. */
  signal?: AbortSignal;
  onDownload?(model: DownloadingModel, plan: Plan): void;
}

interface Known {
  revision: string;
  description: ModelDescription;
  plans: Map<Precision | undefined, Plan>;
}

/** Opens a model and plans how to run it. One that cannot serve the request is refused before any weight is fetched. */
export class Planner {
  readonly #source: ModelSource;
  readonly #machine: LocalMachine;
  /** By the model's id. Refusals are not kept, since a program may be installed at any time. */
  readonly #known = new Map<string, Known>();
  readonly #describing = new SingleFlight<Known>();
  /** The ids of the operator's folders. They have nothing to fetch, so they are judged once for each revision. */
  readonly #folders = new Set<string>();
  /** The request for which each refusal was made. */
  readonly #refused = new WeakMap<object, ModelRequest>();

  constructor(source: ModelSource, machine: LocalMachine) {
    this.#source = source;
    this.#machine = machine;
  }

  async open(request: ModelRequest, onStatus: (status: Status) => void): Promise<{ model: OpenedModel; plan: Plan }> {
    const model = await this.#fetch(request, onStatus);
    if (model.folder) this.#folders.add(model.id);
    // A model that came by `pull` has not been vetted.
    const { description, plans } = await this.#describe(model);
    const plan = await this.#plan(description, request, plans.get(request.precision));
    plans.set(request.precision, plan);
    const draftName = this.#machine.draftFor(request.name, model.id);
    if (draftName === undefined) return { model, plan };
    const draft = await this.#openDraft(draftName, plan, { onStatus, signal: request.signal }).catch(
      explainDraft(model.id, draftName),
    );
    return { model: { ...model, draft }, plan };
  }

  async #openDraft(name: string, target: Plan, waiter: Pick<OpenOptions, "onStatus" | "signal">): Promise<OpenedModel> {
    vetTarget(target.description, target.placement);
    const vet = async (metadata: ModelMetadata) => {
      if (!this.#folders.has(metadata.id)) draftBytesOf(await describeModel(metadata), target);
    };
    const draft = await this.#source.open(name, { vet, ...waiter });
    if (draft.folder) this.#folders.add(draft.id);
    draftBytesOf((await this.#describe(draft)).description, target);
    return draft;
  }

  async #fetch(request: ModelRequest, onStatus: (status: Status) => void): Promise<OpenedModel> {
    let vetted: Plan | undefined;
    const onDownload = (model: DownloadingModel) => vetted && request.onDownload?.(model, vetted);
    const vet = async (metadata: ModelMetadata) => {
      if (this.#folders.has(metadata.id)) return;
      vetted = await this.#plan(await describeModel(metadata), request).catch((error: unknown) => {
        this.#refused.set(Object(error), request);
        throw error;
      });
    };
    return this.#source
      .open(request.name, { voice: request.voice, signal: request.signal, vet, onDownload, onStatus })
      .catch((error: unknown) => {
        // Concurrent requests share one fetch, and with it a refusal that may hold only for the first of them.
        const { kind, precision } = this.#refused.get(Object(error)) ?? request;
        if (kind === request.kind && precision === request.precision) throw error;
        return this.#fetch(request, onStatus);
      });
  }

  async #describe({ id, revision, files, metadata, stored }: OpenedModel): Promise<Known> {
    const known = this.#known.get(id);
    if (known?.revision === revision) return known;
    const describe = async () => {
      // No process has verified the configs yet, and a damaged one could give the model another kind or engine.
      await stored?.verifyFiles(new Map([...files].filter(([path]) => isConfigFile(path))), () => {});
      const fresh = { revision, description: await describeModel(await metadata()), plans: new Map() };
      this.#known.set(id, fresh);
      return fresh;
    };
    return this.#describing.run(`${id}@${revision}`, () => {}, describe);
  }

  async #plan(description: ModelDescription, { kind, precision }: ModelRequest, earlier?: Plan): Promise<Plan> {
    // A model that does no job of ours is not worth loading ahead either.
    checkJobKind(description, kind ?? description.jobs[0] ?? "text");
    const plan = earlier ?? (await this.#machine.place(description, precision));
    const { engine } = plan.placement;
    if (!precision || engine === "builtin") return plan;
    const message = `The precision is "${precision}", but ${engine} runs ${description.id} as it was published. Leave it out.`;
    throw new PilotlightError("invalid_request", message);
  }
}
