/** The states that each job of a group may be in, and what time does to them. */
import { isDeepStrictEqual } from "node:util";
import type { JobInfo, JobState } from "../../src/api/types.ts";
import { Possible, type Span } from "./rounds.ts";

export const MAX_ATTEMPTS = 3;

/**
 * - `parked`: it waits for its timer. `fresh`: it is in its queue, and the group has not delivered it.
 * - `pending`: it will be delivered again, once `due`.
 * - `failing`: its lease timed out or was its last, and the broker has yet to record that.
 * - `forgotten`: it was done, and its message has expired. `gone`: any other that is not there, or never was.
 */
export type Phase =
  | "prepared"
  | "parked"
  | "fresh"
  | "leased"
  | "failing"
  | "pending"
  | "dead"
  | "done"
  | "skipped"
  | "forgotten"
  | "gone";

export interface State {
  readonly phase: Phase;
  readonly attempt: number;
  /** When its timer, lease or wait ends. */
  readonly due?: Span | undefined;
  /** The one that can still settle it. */
  readonly receipt?: string | undefined;
  readonly worker?: string | undefined;
  readonly timesOutAt?: number | undefined;
  /** Whether its lease lasts until its timeout. */
  readonly timesOut?: boolean;
  readonly progress?: unknown;
  readonly result?: unknown;
  /** It was retried, put off or given up before it could expire, so it never may. */
  readonly isHeld?: boolean;
  readonly wasRemoved?: boolean;
}

export const GONE: State = { phase: "gone", attempt: 0 };

export interface Lifetime {
  readonly keepsUnconsumed: boolean;
  /** Whether there is certainly room to hold retries and dead letters. */
  readonly canHold: boolean;
  /** What entered its queue up to the time that this gives may be hidden. */
  cutoffAt(nowMs: number): number;
}

export interface Traits {
  /** In its body, its progress and its result, and in nothing else. */
  readonly mark: string;
  readonly priority: number;
  readonly orderKey: string | undefined;
  /** It has none of the group's tags. */
  readonly isFiltered: boolean;
  readonly isDelayed: boolean;
}

export class Job extends Possible<State> {
  readonly traits: Traits;
  id: string | undefined;
  /** In its queue, if that has been seen in this life. */
  offset: number | undefined;
  /** The earliest that it may have entered its queue. */
  entersAt: number;
  mayBeErased = false;
  erasure: "erased" | "scrubbed" | undefined;
  readonly #lifetime: Lifetime;

  constructor(traits: Traits, entersAt: number, lifetime: Lifetime) {
    super(GONE);
    this.traits = traits;
    this.entersAt = entersAt;
    this.#lifetime = lifetime;
  }

  /** As it joins its queue. */
  get entering(): State {
    return { phase: this.traits.isFiltered ? "skipped" : "fresh", attempt: 0 };
  }

  /** All that it may be in at some time of the span. */
  during(span: Span): State[] {
    return this.states.flatMap((state) => this.#later(state, span));
  }

  mayBe(span: Span, ...phases: Phase[]): boolean {
    return this.during(span).some(({ phase }) => phases.includes(phase));
  }

  mustBe(span: Span, ...phases: Phase[]): boolean {
    return this.during(span).every(({ phase }) => phases.includes(phase));
  }

  isPastRetention({ to }: Span): boolean {
    return this.entersAt <= this.#lifetime.cutoffAt(to);
  }

  /** For one that is retried, put off or given up now. */
  isHeldFrom(span: Span): boolean {
    const { canHold, keepsUnconsumed } = this.#lifetime;
    return canHold && (keepsUnconsumed || !this.isPastRetention(span));
  }

  override toString(): string {
    return `${JSON.stringify(this.traits)}, which may be ${JSON.stringify(this.states)}`;
  }

  #later(state: State, span: Span): State[] {
    const { phase, attempt, due = span } = state;
    const isLast = attempt >= MAX_ATTEMPTS;
    const states = phase === "leased" && due.to <= span.from ? [] : [state];
    const add = (next: State): void => void states.push(...this.#later(next, span));
    if (phase === "parked" && due.from <= span.to) add(this.entering);
    if (phase === "leased" && due.from <= span.to)
      add({ ...state, phase: isLast || state.timesOut ? "failing" : "pending" });
    if (phase === "failing") add({ ...state, phase: isLast ? "dead" : "pending", receipt: undefined });
    // A work queue's only group removes a delayed job by cancelling it, and any clean may forget that.
    const mayBeCancelled = state.wasRemoved && this.traits.isDelayed && this.#lifetime.keepsUnconsumed;
    if (mayBeCancelled || (this.#mayLeave(state) && this.isPastRetention(span)))
      states.push(phase === "done" ? { ...GONE, phase: "forgotten" } : GONE);
    return states;
  }

  #mayLeave({ phase, isHeld }: State): boolean {
    const { canHold, keepsUnconsumed } = this.#lifetime;
    if (phase === "done" || phase === "skipped") return true;
    if (!["fresh", "leased", "failing", "pending", "dead"].includes(phase)) return false;
    return keepsUnconsumed ? phase === "dead" && !canHold : !isHeld;
  }
}

/** What `job` may call it. Undefined stands for `message_not_found`. */
export function namesOf({ phase, attempt, due }: State, span: Span): (JobState | undefined)[] {
  if (phase === "pending" && attempt === 0 && due)
    return [
      ...(due.to > span.from ? ["delayed" as const] : []),
      ...(due.from <= span.to ? ["waiting" as const] : []),
    ];
  const names: Record<Phase, (JobState | undefined)[]> = {
    prepared: [undefined],
    parked: ["delayed"],
    fresh: ["waiting"],
    leased: ["leased"],
    failing: ["retrying"],
    pending: ["retrying"],
    dead: ["dead"],
    done: ["done"],
    skipped: ["skipped"],
    forgotten: [undefined],
    gone: [undefined, "expired"],
  };
  return names[phase];
}

/** Whether an answer fits a state, leaving progress and result aside. */
export function fits(state: State, info: JobInfo | undefined, span: Span): boolean {
  const { phase, attempt, due, worker } = state;
  if (!namesOf(state, span).includes(info?.state)) return false;
  if (!info || phase === "gone" || phase === "skipped") return true;
  const { dueAt = 0 } = info;
  if (phase === "leased") return info.attempt === attempt && info.worker === worker;
  const isWaiting = (phase === "parked" || phase === "pending") && due && due.from > span.to;
  // A timer is due a millisecond late if others are firing as it is sent.
  return info.attempt === attempt && (!isWaiting || (dueAt >= due.from && dueAt <= due.to + 1));
}

export function fitsReports({ phase, progress, result }: State, info: JobInfo | undefined): boolean {
  if (!info || ["gone", "skipped", "fresh", "parked"].includes(phase)) return info?.result === undefined;
  return isDeepStrictEqual([info.progress, info.result], [progress, result]);
}
