import { isRepeat, markRepeat } from "../repeats.ts";
import type { AddedJob, JobInfo, JobState, Jobs, ResultOptions, Sent } from "../types.ts";

type Owner<Result> = Pick<Jobs<never, Result>, "result" | "get" | "promote" | "remove">;

/** A send's answer, with the calls that take its id. As JSON it is that answer alone. */
export class SentJob<Result> implements AddedJob<Result> {
  readonly id: string;
  readonly topic: string;
  readonly queue: number;
  declare readonly offset?: number;
  readonly storedAt: number;
  declare readonly dueAt?: number;
  declare readonly expiresAt?: number;
  readonly #jobs: Owner<Result>;

  constructor(jobs: Owner<Result>, sent: Sent) {
    this.#jobs = jobs;
    this.id = sent.id;
    this.topic = sent.topic;
    this.queue = sent.queue;
    this.storedAt = sent.storedAt;
    if (sent.offset !== undefined) this.offset = sent.offset;
    if (sent.dueAt !== undefined) this.dueAt = sent.dueAt;
    if (sent.expiresAt !== undefined) this.expiresAt = sent.expiresAt;
    if (isRepeat(sent)) markRepeat(this);
  }

  result(options?: ResultOptions): Promise<Result> {
    return this.#jobs.result(this.id, options);
  }

  async state(): Promise<JobState> {
    return (await this.#jobs.get(this.id)).state;
  }

  promote(): Promise<JobInfo<Result>> {
    return this.#jobs.promote(this.id);
  }

  remove(): Promise<void> {
    return this.#jobs.remove(this.id);
  }
}
