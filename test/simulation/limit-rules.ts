/** A group's limits: which deliveries they forbid, and which they certainly allow. */
import assert from "node:assert/strict";
import type { GroupInfo } from "../../src/api/types.ts";
import { type Fact, newFact } from "./calls.ts";
import type { Job, State } from "./limit-model.ts";
import { instant, Possible, type Span } from "./rounds.ts";

export type Limits = Pick<GroupInfo, "timeout" | "maxLeased" | "perKey" | "rate" | "keyRate">;

export const NO_LIMITS: Limits = { timeout: null, maxLeased: null, perKey: 1, rate: null, keyRate: null };

const RATES = ["rate", "keyRate"] as const;
type RateName = (typeof RATES)[number];

interface Counted {
  readonly fact: Fact;
  readonly atMs: number;
  /** Unset for a receive that had no answer, which may have had any. */
  readonly job?: Job;
  /** It certainly counts until then. A rate that is set or lengthened need not remember what came before. */
  readonly until: Record<RateName, number>;
}

const isDue = ({ phase, due }: State, atMs: number): boolean =>
  phase === "pending" && (due?.from ?? 0) <= atMs;

export const mayBeDelivered = (state: State, { to }: Span): boolean =>
  state.phase === "fresh" || isDue(state, to);

export class Limiter extends Possible<Limits> {
  readonly #jobs: readonly Job[];
  readonly #counted: Counted[] = [];

  constructor(limits: Limits, jobs: readonly Job[]) {
    super(limits);
    this.#jobs = jobs;
  }

  /** For use while they are not in doubt. */
  get limits(): Limits {
    return this.states[0] as Limits;
  }

  /** Before the call that changes them. */
  noteChanging(next: Limits): void {
    for (const { atMs, until } of this.#counted)
      for (const name of RATES) until[name] = Math.min(until[name], atMs + (next[name]?.per ?? 0));
  }

  count(job: Job, atMs: number, fact: Fact): void {
    const { rate, keyRate } = this.limits;
    const until = { rate: atMs + (rate?.per ?? 0), keyRate: atMs + (keyRate?.per ?? 0) };
    this.#counted.push({ fact, atMs, job, until });
  }

  countInDoubt(most: number, atMs: number): void {
    for (let count = 0; count < most; count++)
      this.#counted.push({ fact: newFact(), atMs, until: { rate: 0, keyRate: 0 } });
  }

  /** For a job that is leased anew, or whose lease had run out and is extended. */
  checkLeases(job: Job, span: Span): void {
    const { maxLeased, perKey } = this.limits;
    const leased = (jobs: readonly Job[]): number =>
      jobs.filter((other) => other !== job && other.mustBe(span, "leased")).length;
    assert.ok(leased(this.#jobs) < (maxLeased ?? Infinity), `The maxLeased was exceeded by ${job}`);
    assert.ok(leased(this.#sameKey(job)) < perKey, `The perKey was exceeded by ${job}`);
  }

  /** `call` is the span of the receive. */
  checkDelivery(job: Job, offset: number, atMs: number, call: Span): void {
    const now = instant(atMs);
    const { priority } = job.traits;
    this.checkLeases(job, now);
    for (const name of RATES) {
      const counted = this.#against(name, job).filter(({ fact, until }) => fact.holds && until[name] > atMs);
      assert.ok(counted.length < (this.limits[name]?.max ?? Infinity), `The ${name} was exceeded by ${job}`);
    }
    const higher = this.#jobs.find((other) => other.traits.priority > priority && this.#isOwed(other, call));
    if (higher) assert.fail(`A lower priority went first: ${job}, before ${higher}`);
    if (this.limits.perKey > 1 || job.mayBe(now, "pending")) return;
    const earlier = this.#sameKey(job).find(
      (other) =>
        other.traits.priority === priority &&
        (other.offset ?? offset) < offset &&
        other.mustBe(now, "fresh", "leased", "failing", "pending"),
    );
    if (earlier) assert.fail(`Out of order: ${job}, before ${earlier}`);
  }

  /** After a receive that gave nothing. */
  checkNoneWithheld(call: Span): void {
    const owed = this.#jobs.find((job) => this.#isOwed(job, call));
    if (owed) assert.fail(`A job was withheld under ${JSON.stringify(this.limits)}: ${owed}`);
  }

  /** Whether it could be delivered throughout the span, whatever is in doubt. */
  #isOwed(job: Job, span: Span): boolean {
    const { maxLeased, perKey } = this.limits;
    const isReady = ({ phase, due }: State): boolean =>
      phase === "fresh" || (phase === "pending" && (due?.to ?? 0) <= span.from);
    if (!job.during(span).every(isReady)) return false;
    const hasRoom = (name: RateName): boolean => {
      const { max = Infinity, per = 0 } = this.limits[name] ?? {};
      return this.#against(name, job).filter(({ atMs }) => atMs + per > span.from).length < max;
    };
    // With a `perKey` of 1, a retry holds its key.
    const holders = this.#sameKey(job).filter((other) =>
      perKey === 1 ? other.mayBe(span, "leased", "failing", "pending") : other.mayBe(span, "leased"),
    );
    const leased = this.#jobs.filter((other) => other.mayBe(span, "leased"));
    return holders.length < perKey && leased.length < (maxLeased ?? Infinity) && RATES.every(hasRoom);
  }

  #sameKey(job: Job): Job[] {
    const { orderKey } = job.traits;
    return orderKey ? this.#jobs.filter((other) => other !== job && other.traits.orderKey === orderKey) : [];
  }

  #against(name: RateName, { traits: { orderKey } }: Job): Counted[] {
    if (name === "rate") return this.#counted;
    return orderKey ? this.#counted.filter(({ job }) => !job || job.traits.orderKey === orderKey) : [];
  }
}
