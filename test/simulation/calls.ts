/** Keeps track of what a workload's calls were promised, and takes back what a stop may have undone. */
import { hasCode } from "../../src/runtime/errors.ts";
import type { Life, Stop } from "./workload.ts";

/** One call. It `holds` from its answer until a stop that may have taken it back. */
export interface Fact {
  refused: boolean;
  holds: boolean;
}

export const newFact = (): Fact => ({ refused: false, holds: false });
export const holds = (fact: Fact): boolean => fact.holds;
export const isPossible = (fact: Fact): boolean => !fact.refused;

/** Never ends if the process has stopped, since what is left of it reads zeros. */
export function ifAlive<T>(life: Life, call: Promise<T>): Promise<T> {
  return call.finally(() => life.isAlive() || new Promise(() => {}));
}

export class Calls {
  readonly #isSync: boolean;
  readonly #refusals: readonly string[];
  readonly #errors: unknown[] = [];
  #answers: Promise<void>[] = [];
  /** What holds only if the log was flushed to where it then ended. */
  #unflushed: [Fact, logEnd: number][] = [];

  /** `refusals` are the codes that need no fault of the disk to explain them. */
  constructor(isSync: boolean, refusals: readonly string[]) {
    this.#isSync = isSync;
    this.#refusals = refusals;
  }

  get answered(): Promise<unknown> {
    return Promise.all(this.#answers);
  }

  /** Resolves whatever the answer. A broken rule is kept for `throwIfBroken`. */
  make<T>(life: Life, fact: Fact, call: Promise<T>, then?: (answer: T) => void): Promise<void> {
    const answered = (answer: T): void => {
      if (!life.isAlive()) return;
      then?.(answer);
      if (!fact.refused) this.confirm(life, fact);
    };
    const failed = (error: unknown): void => {
      if (!life.isAlive()) return;
      fact.refused = !hasCode(error, "outcome_unknown");
      this.excuse(life, error);
    };
    const answer = call.then(answered, failed).catch((error: unknown) => void this.#errors.push(error));
    this.#answers.push(answer);
    return answer;
  }

  excuse(life: Life, error: unknown): void {
    if (!hasCode(error, ...this.#refusals)) life.excuse(error);
  }

  confirm(life: Life, fact: Fact): Fact {
    return this.#isSync ? Object.assign(fact, { holds: true }) : this.observe(life, fact);
  }

  /** For what the broker shows before it is durable, in either mode. */
  observe(life: Life, fact: Fact = newFact()): Fact {
    this.#unflushed.push([fact, life.broker.store.log.end]);
    return Object.assign(fact, { holds: true });
  }

  throwIfBroken(): void {
    if (this.#errors.length > 0) throw this.#errors[0];
  }

  noteClosed(): void {
    this.#unflushed = [];
  }

  noteStopped({ flushedOffset }: Stop): void {
    for (const [fact, logEnd] of this.#unflushed) fact.holds = logEnd <= flushedOffset;
    this.#unflushed = [];
    this.#answers = [];
  }
}
