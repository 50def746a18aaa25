import { deferred } from "../runtime/deferred.ts";

/** Workers that failed, and whose program has shown no sign of knowing. */
const unnoticed = new Set<WorkerEnd>();

/** `beforeExit` comes only when a process runs out of work, so a call of `process.exit` keeps its own code. */
function exitAsFailed(): void {
  process.exitCode ||= 1;
}

/**
 * Tells a program how its worker ended. An unhandled rejection would crash a server that has other work, so a failure
 * that nobody asks about only sets the code with which the process exits.
 */
export class WorkerEnd {
  readonly #outcome = deferred<void>();
  #isNoticed = false;

  constructor() {
    this.#outcome.promise.catch(() => {});
  }

  get isNoticed(): boolean {
    return this.#isNoticed;
  }

  /** A new promise, so that a program which asks and then drops the failure has an unhandled rejection. */
  ask(): Promise<void> {
    this.notice();
    return this.#outcome.promise.then();
  }

  notice(): void {
    this.#isNoticed = true;
    if (unnoticed.delete(this) && unnoticed.size === 0) globalThis.process?.off?.("beforeExit", exitAsFailed);
  }

  succeed(): void {
    this.#outcome.resolve();
  }

  fail(error: unknown): void {
    this.#outcome.reject(error);
    if (this.#isNoticed) return;
    if (unnoticed.size === 0) globalThis.process?.on?.("beforeExit", exitAsFailed);
    unnoticed.add(this);
  }
}
