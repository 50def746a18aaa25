/** What the workloads share that make one call at a time, on a topic which they replace every so often. */
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { Calls, type Fact, holds, ifAlive, newFact } from "./calls.ts";
import type { Scenario } from "./scenario.ts";
import type { Life, Stop, Workload } from "./workload.ts";

/** When something happened, as closely as a client can tell. */
export interface Span {
  readonly from: number;
  readonly to: number;
}

export const instant = (atMs: number): Span => ({ from: atMs, to: atMs });

/** The states that one thing may be in. A stop brings back all that it has had since the last one that was promised. */
export class Possible<State> {
  #history: { readonly states: readonly State[]; readonly fact: Fact }[];

  constructor(state: State) {
    this.#history = [{ states: [state], fact: { refused: false, holds: true } }];
  }

  get states(): readonly State[] {
    return this.#history.at(-1)?.states ?? [];
  }

  set(states: readonly State[], fact: Fact = newFact()): void {
    this.#history.push({ states: distinct(states), fact });
  }

  /** After `Calls.noteStopped`. */
  noteStopped(): void {
    const since = this.#history.slice(this.#history.findLastIndex(({ fact }) => holds(fact)));
    const states = distinct(since.flatMap((each) => each.states));
    this.#history = [{ states, fact: { refused: false, holds: true } }];
  }
}

function distinct<T>(all: readonly T[]): T[] {
  return all.filter((one, index) => all.findIndex((other) => isDeepStrictEqual(one, other)) === index);
}

export interface Round {
  readonly topic: string;
  readonly beganAt: number;
}

/** Both run in the same turn as the end of the call, so no stop can come between. */
export interface Outcomes<T> {
  answered?(answer: T, span: Span): void;
  /** It failed or the process stopped, and it may have taken effect. */
  inDoubt?(span: Span, error?: unknown): void;
}

const NEVER = new Promise<never>(() => {});

/** These models go by exact times. So a step of the clock that misleads the store ends the round, unjudged. */
export abstract class RoundWorkload<R extends Round> implements Workload {
  protected readonly calls: Calls;
  protected round: R | undefined;
  readonly #prefix: string;
  readonly #broken: unknown[] = [];
  readonly #onStop = new Set<() => void>();
  #underWay = Promise.resolve();
  #begun = 0;

  constructor(prefix: string, { settings }: Scenario, refusals: readonly string[]) {
    this.#prefix = prefix;
    this.calls = new Calls(settings.flush === "sync", ["overloaded", "stopping", "store_full", ...refusals]);
  }

  protected abstract begin(life: Life, round: Round): Promise<R>;
  protected abstract step(life: Life, round: R): Promise<void>;
  protected abstract afterStart(life: Life, round: R): Promise<void>;

  async act(life: Life): Promise<void> {
    await life.until(this.#underWay);
    // What a broker shows after a failed flush may never have reached the disk.
    if (life.broker.store.failure) return;
    if (life.broker.store.sendRefusal?.code === "store_full") life.tally.actsWhileFull++;
    this.#underWay = this.#judged(life, async (round) => {
      if (round) await this.step(life, round);
      else if (life.clock.isSettled) await this.#beginRound(life);
    });
    // A rule that it breaks is reported by the next act or check.
    this.#underWay.catch((error: unknown) => this.#broken.push(error));
    if (!this.leavesUnderWay()) await life.until(this.#underWay);
  }

  async check(life: Life): Promise<void> {
    if (this.#broken.length > 0) throw this.#broken[0];
    return this.#judged(life, async (round) => round && this.afterStart(life, round));
  }

  noteClosed(): void {
    this.calls.noteClosed();
  }

  noteStopped(stop: Stop): void {
    for (const doubt of this.#onStop) doubt();
    this.#onStop.clear();
    this.#underWay = Promise.resolve();
    this.calls.noteStopped(stop);
  }

  /** Whether an act goes on while the clock moves, the disk fills or the process stops. */
  protected leavesUnderWay(): boolean {
    return false;
  }

  protected endRound(): void {
    this.round = undefined;
  }

  protected isTrusted({ clock }: Life, { beganAt }: Round): boolean {
    return clock.isTrustedSince(beganAt);
  }

  /** Never ends if the process has stopped. */
  protected call<T>(life: Life, make: () => Promise<T>, { answered, inDoubt }: Outcomes<T> = {}): Promise<T> {
    if (!life.isAlive()) return NEVER;
    const from = life.clock.trueNow;
    const span = (): Span => ({ from, to: life.clock.trueNow });
    const doubt = (): void => inDoubt?.(span());
    this.#onStop.add(doubt);
    return make().then(
      (answer) => {
        if (!life.isAlive()) return NEVER;
        this.#onStop.delete(doubt);
        answered?.(answer, span());
        return answer;
      },
      (error: unknown) => {
        if (!life.isAlive()) return NEVER;
        this.#onStop.delete(doubt);
        inDoubt?.(span(), error);
        throw error;
      },
    );
  }

  async #judged(life: Life, work: (round: R | undefined) => Promise<void>): Promise<void> {
    if (this.round && !this.isTrusted(life, this.round)) this.round = undefined;
    const { round } = this;
    try {
      await ifAlive(life, work(round));
    } catch (error) {
      if (!(error instanceof assert.AssertionError)) this.calls.excuse(life, error);
      else if (!round || (this.isTrusted(life, round) && !life.broker.store.failure)) throw error;
      else this.round = undefined;
    }
  }

  async #beginRound(life: Life): Promise<void> {
    const { broker, clock } = life;
    for (const { name } of await this.call(life, () => broker.topics()))
      if (name.startsWith(this.#prefix)) await this.call(life, () => broker.deleteTopic(name));
    const round = await this.begin(life, { topic: this.#prefix + this.#begun++, beganAt: clock.trueNow });
    await this.call(life, () => broker.store.flush(), { answered: () => (this.round = round) });
  }
}
