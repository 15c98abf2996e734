import { SingleBar } from "cli-progress";
import { describeStatus, type Status } from "../../layers/core/job.ts";

const MAX_TASKS = 100;

/** Shows downloads and compiles on standard error: a bar on a terminal, and a line for each tenth elsewhere. */
export class ProgressDisplay {
  readonly #bar = new SingleBar({
    format: "{bar} {label}",
    barsize: 14,
    barCompleteChar: "█",
    barIncompleteChar: "░",
    linewrap: true,
  });
  /** The last tenth shown of each task. */
  readonly #tenths = new Map<string, number>();

  readonly show = (status: Status): void => {
    if (!status.progress) return;
    const { doneBytes, totalBytes } = status.progress;
    const label = describeStatus(status);
    if (process.stderr.isTTY) {
      if (!this.#bar.isActive && doneBytes < totalBytes) this.#bar.start(1, 0, { label });
      this.#bar.update(doneBytes / totalBytes, { label });
      if (doneBytes === totalBytes) this.stop();
      return;
    }
    const task = `${status.phase} ${status.model}`;
    const tenth = Math.floor((10 * doneBytes) / totalBytes);
    if (this.#tenths.get(task) !== tenth) console.error(label);
    // Several requests can report the same task, so it is remembered for a while after its end.
    if (this.#tenths.size > MAX_TASKS) this.#tenths.clear();
    this.#tenths.set(task, tenth);
  };

  readonly say = (message: string): void => {
    this.stop();
    console.error(message);
  };

  stop(): void {
    this.#bar.stop();
  }
}
