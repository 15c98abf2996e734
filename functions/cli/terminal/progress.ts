import { SingleBar } from "cli-progress";
import { describeStatus, type Status } from "../../../layers/core/job.ts";
import type { Progress } from "../../../layers/core/media-job.ts";

const MAX_TASKS = 100;

/** Shows downloads, compiles and steps on standard error: a bar on a terminal, and a line for each tenth elsewhere. */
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
    this.#draw(`${status.phase} ${status.model}`, describeStatus(status), doneBytes, totalBytes);
  };

  showSteps(task: string, { done, total }: Progress): void {
    this.#draw(task, `${task}: step ${done} of ${total}`, done, total);
  }

  /** For work whose units the user did not ask for, such as a video's passes and frames. */
  showPercent(task: string, { done, total }: Progress): void {
    this.#draw(task, `${task}: ${Math.floor((100 * done) / (total || 1))}%`, done, total);
  }

  readonly say = (message: string): void => {
    this.stop();
    console.error(message);
  };

  stop(): void {
    this.#bar.stop();
  }

  #draw(task: string, label: string, done: number, total: number): void {
    if (process.stderr.isTTY) {
      if (!this.#bar.isActive && done < total) this.#bar.start(1, 0, { label });
      this.#bar.update(done / total, { label });
      if (done === total) this.stop();
      return;
    }
    const tenth = Math.floor((10 * done) / total);
    if (this.#tenths.get(task) !== tenth) console.error(label);
    // Several requests can report the same task, so it is remembered for a while after its end.
    if (this.#tenths.size > MAX_TASKS) this.#tenths.clear();
    this.#tenths.set(task, tenth);
  }
}
