import type { Accepted, Delta, Finish, Job, ScoredToken } from "../../core/job.ts";

/** One choice, collected from its events. */
export interface Answer extends Finish {
  text: string;
  tokens: ScoredToken[];
}

/** A request, read: what to run, and how to word the results for this client. */
export interface Call {
  job: Job;
  stream: boolean;
  wording(accepted: Accepted): Wording;
}

export interface Wording {
  whole(answers: Answer[]): object;
  /** These three give the data of a stream's events. */
  opening(): object[];
  event(event: Delta | Finish): object;
  closing(finishes: Finish[]): (object | string)[];
}

/** Throws on a request that it cannot honour. */
export type Dialect = (body: unknown) => Call;
