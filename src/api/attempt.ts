import { type Cancel, nextTurn } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { formatDuration } from "../runtime/units.ts";
import { invalid } from "./arguments.ts";
import { fixJobJson, type JobJson } from "./job-json.ts";
import type { AttemptContext, Delivery } from "./types.ts";

/** Extends an attempt's lease, with a progress. It resolves once the broker has answered, and never rejects. */
export type Extend = (attempt: Attempt, progress: JobJson) => Promise<void>;

/** One run of a handler. What only some handlers use is made on first use, since the plain path is a hot one. */
export class Attempt implements AttemptContext {
  readonly message: Delivery;
  /** When its lease ends, by this process's own clock. */
  leaseEndsAtMs: number;
  /** The extension that is under way. There is at most one. */
  extension: Promise<void> | undefined;
  /** Set if the group has a timeout. From `earliestAtMs` on, the broker may have ended the attempt for it. */
  deadline: { readonly earliestAtMs: number; readonly cancel: Cancel } | undefined;
  /** Set until the newest progress has been stored. */
  reporting: Promise<void> | undefined;
  hasEnded = false;
  readonly #extend: Extend;
  #controller: AbortController | undefined;
  #progress: AttemptContext["progress"] | undefined;
  #unsent: JobJson | undefined;

  constructor(message: Delivery, leaseEndsAtMs: number, extend: Extend) {
    this.message = message;
    this.leaseEndsAtMs = leaseEndsAtMs;
    this.#extend = extend;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  get progress(): AttemptContext["progress"] {
    this.#progress ??= (value) => this.#report(value);
    return this.#progress;
  }

  get isAborted(): boolean {
    return this.#controller?.signal.aborted ?? false;
  }

  abort(reason: unknown): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
  }

  #report(value: unknown): void {
    const json = fixJobJson("progress", value);
    if (!json)
      throw invalid(`The progress cannot be stored as JSON (it is ${typeof value})`, "give plain data");
    if (this.hasEnded || this.isAborted) return;
    this.#unsent = json;
    this.reporting ??= this.#sendProgress();
  }

  async #sendProgress(): Promise<void> {
    await nextTurn();
    await this.extension;
    while (this.#unsent) {
      const newest = this.#unsent;
      this.#unsent = undefined;
      await this.#extend(this, newest);
    }
    this.reporting = undefined;
  }
}

export function timedOut({ timeout = 0 }: Delivery): BrokerError {
  return new BrokerError("timed_out", {
    problem: `The attempt has passed its group's timeout of ${formatDuration(timeout)}, and counts as failed`,
    remedy: "stop working on it, and give the group a longer timeout if its jobs need one",
  });
}

export function leaseLost(): BrokerError {
  return new BrokerError("lease_lost", {
    problem: "The lease on this message has ended, so another worker may have it, or the job was removed",
    remedy: "stop working on it",
  });
}

export function acknowledgedLate(): BrokerError {
  return new BrokerError("lease_lost", {
    problem: "A handler finished after its lease had ended, so its message may be worked on twice",
    remedy:
      "unless the job was removed, give the group a longer lease or timeout, or do not block the event loop for so long",
  });
}
