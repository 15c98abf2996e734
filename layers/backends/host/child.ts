// The process of one loaded model. A step blocks this thread, and a fault ends only this process.

import { constants, getPriority, setPriority } from "node:os";
import pLimit from "p-limit";
import { PilotlightError } from "../../core/errors.ts";
import type { LocalModel } from "../../core/model-source.ts";
import { Compiled } from "../../engine/load/graph-cache.ts";
import type { LoadHooks, LoadOptions } from "../../engine/load/load-context.ts";
import { loadModel } from "../../engine/load-model.ts";
import { checkGpu } from "../../engine/text/load.ts";
import { DownloadingFiles } from "../../formats/downloading-files.ts";
import { EngineCore } from "./engine-core.ts";
import { Outbox } from "./outbox.ts";
import type { Command } from "./protocol.ts";

class Child {
  readonly #outbox = new Outbox();
  #core: EngineCore | undefined;
  #request: { resolve(): void; reject(error: unknown): void } | undefined;

  handle(command: Command): void {
    switch (command.type) {
      case "load":
        this.#report(this.#load(command.model, command.options));
        break;
      case "check":
        this.#report(checkGpu(command.target, command.cacheFolder));
        break;
      case "granted":
        this.#request?.resolve();
        break;
      case "refused":
        this.#request?.reject(PilotlightError.fromFailure(command.failure));
        break;
      case "run":
        if (!this.#core) throw new Error("A job arrived before the model was ready.");
        void this.#core.run(command.id, command.job);
        break;
      case "cancel":
        void this.#core?.cancel(command.id);
    }
  }

  #report(loading: Promise<void>): void {
    loading.then(
      () => this.#outbox.post({ type: "ready" }),
      (error: unknown) => this.#outbox.post({ type: "loadFailed", failure: PilotlightError.from(error).toFailure() }),
    );
  }

  async #load(model: LocalModel, options: LoadOptions): Promise<void> {
    // A grant does not say which request it answers.
    const oneAtATime = pLimit(1);
    const hooks: LoadHooks = {
      onStatus: (status) => this.#outbox.post(status),
      request: (request) =>
        oneAtATime(
          () =>
            new Promise<void>((resolve, reject) => {
              this.#request = { resolve, reject };
              this.#outbox.post({ type: "request", request });
            }),
        ),
    };
    const files = model.download ? new DownloadingFiles(model.files, model.download.files) : model.files;
    try {
      const loaded = await loadModel({ model: { ...model, files }, options, hooks });
      this.#core = new EngineCore(model.id, loaded, this.#outbox);
    } catch (error) {
      if (!(error instanceof Compiled)) throw error;
    }
  }
}

const child = new Child();
process.title = "pilotlight-model";
// A lower priority, since a step keeps every core busy and the server must still get one at once.
setPriority(Math.min(getPriority() + 5, constants.priority.PRIORITY_LOW));
process.on("message", (command: Command) => child.handle(command));
process.on("disconnect", () => process.exit());
// Ctrl-C reaches the whole process group, but only the host may end this process.
process.on("SIGINT", () => {});
