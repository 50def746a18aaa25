import { type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { BrokerError, hasCode, messageOf } from "../runtime/errors.ts";
import { failureText } from "./failure-text.ts";
import { JobJson } from "./job-json.ts";
import { LIMITS } from "./limits.ts";
import type { Settled, Settlement } from "./types.ts";
import { resultRefused } from "./verdicts.ts";

/** Of the results and progress in one call. With all else, they stay below a request's 16 MiB and 100,000 containers. */
const MOST_JSON = { characters: 2 * 2 ** 20, containers: 90_000 } as const;
/** From an older broker, a cluster that is being upgraded, a store with small segments, or a proxy. */
const REFUSALS = ["invalid_request", "unsupported_format", "too_large"];

export type Verb = keyof Settlement;
/** A receipt, alone or with what its verb needs. */
export type SettlementEntry<V extends Verb = Verb> = NonNullable<Settlement[V]>[number];

/** How long to wait before trying a broker again, after this many failures in a row. */
export function pauseAfter(failures: number): number {
  return Math.min(2000, 50 * 2 ** failures) * (0.5 + Math.random() / 2);
}

/** Whether a call that is safe to repeat may succeed later. A token can be refused briefly while it is rotated. */
function isTransient(error: unknown): boolean {
  return (
    error instanceof BrokerError && (error.retryable || hasCode(error, "outcome_unknown", "unauthorized"))
  );
}

/** An entry's result or progress, if it has one that has been checked. */
export function jsonIn(entry: unknown): JobJson | undefined {
  if (typeof entry !== "object" || entry === null) return undefined;
  const { result, progress } = entry as { result?: unknown; progress?: unknown };
  return result instanceof JobJson ? result : progress instanceof JobJson ? progress : undefined;
}

/** How much of a request some entries take. */
export class Load {
  count = 0;
  characters = 0;
  containers = 0;

  add(entry: unknown): void {
    const json = jsonIn(entry);
    this.count++;
    if (!json) return;
    this.characters += json.text.length;
    this.containers += json.containers;
  }

  hasRoomFor(count: number, characters = 0, containers = 0): boolean {
    return (
      this.count + count <= LIMITS.pageMessages &&
      this.characters + characters <= MOST_JSON.characters &&
      this.containers + containers <= MOST_JSON.containers
    );
  }
}

const alreadyMerged = new WeakSet<Settlement>();

/** Whether a `MergedSettlement` made it. Waiting to merge it again would only delay it. */
export function isMerged(settlement: Settlement): boolean {
  return alreadyMerged.has(settlement);
}

/** Gathers the entries that are added in one turn of the event loop, and then sends them in one call. */
export class MergedSettlement<Answer> {
  readonly answer: Promise<Answer>;
  readonly #lists: { [V in Verb]?: SettlementEntry[] } = {};
  readonly #load = new Load();
  #isSent = false;

  constructor(send: (settlement: Settlement) => Promise<Answer>) {
    this.answer = nextTurn().then(() => {
      this.#isSent = true;
      alreadyMerged.add(this.#lists as Settlement);
      return send(this.#lists as Settlement);
    });
  }

  hasRoomFor(count: number, characters?: number, containers?: number): boolean {
    return !this.#isSent && this.#load.hasRoomFor(count, characters, containers);
  }

  add<V extends Verb>(verb: V, entry: SettlementEntry<V>): void {
    this.#lists[verb] ??= [];
    this.#lists[verb].push(entry);
    this.#load.add(entry);
  }
}

export interface SettlementsParts {
  readonly settle: (settlement: Settlement) => Promise<Settled>;
  readonly clock: Clock;
  /** Ends the retrying. */
  readonly giveUp: AbortSignal;
  readonly onSettled: (settlement: Settlement, settled: Settled, askedAtMs: number) => void;
  readonly onError: (error: unknown) => void;
}

/** Merges a worker's settlements into few calls, and repeats each until the broker has taken it. */
export class Settlements {
  readonly #parts: SettlementsParts;
  readonly #calls = new Set<Promise<void>>();
  #open: MergedSettlement<void> | undefined;

  constructor(parts: SettlementsParts) {
    this.#parts = parts;
  }

  /** Resolves once the broker has answered, or the call has been given up. */
  add<V extends Verb>(verb: V, entry: SettlementEntry<V>): Promise<void> {
    const json = jsonIn(entry);
    if (!this.#open?.hasRoomFor(1, json?.text.length, json?.containers)) {
      this.#open = new MergedSettlement((settlement) => this.#send(settlement));
      this.#track(this.#open.answer);
    }
    this.#open.add(verb, entry);
    return this.#open.answer;
  }

  addAfter<V extends Verb>(earlier: Promise<void>, verb: V, entry: SettlementEntry<V>): void {
    this.#track(earlier.then(() => this.add(verb, entry)));
  }

  #track(work: Promise<void>): void {
    const call = work.finally(() => this.#calls.delete(call));
    this.#calls.add(call);
  }

  async drain(): Promise<void> {
    while (this.#calls.size > 0) await Promise.all(this.#calls);
  }

  async #send(settlement: Settlement): Promise<void> {
    const { settle, clock, giveUp, onSettled, onError } = this.#parts;
    for (let failures = 0; ; failures++) {
      try {
        const askedAtMs = clock.elapsed();
        return onSettled(settlement, await settle(settlement), askedAtMs);
      } catch (error) {
        const parts = hasCode(error, ...REFUSALS) ? inPlaceOf(settlement, error) : [];
        if (parts.length < 2) onError(error);
        if (parts.length > 0) return void (await Promise.all(parts.map((part) => this.#send(part))));
        if (!isTransient(error) || giveUp.aborted) return;
        await sleep(clock, pauseAfter(failures), giveUp);
      }
    }
  }
}

/**
 * What to send after a refusal that a result, a progress or a postponement may have caused. Each of those is tried
 * alone, so that it fails no other job, and then in a form that every broker takes.
 */
function inPlaceOf(settlement: Settlement, refusal: unknown): Settlement[] {
  const plain: Record<string, unknown[]> = {};
  const parts: Settlement[] = [];
  for (const [verb, entries] of Object.entries(settlement)) {
    for (const entry of entries) {
      if (jsonIn(entry) || (verb === "release" && typeof entry === "object")) parts.push({ [verb]: [entry] });
      else {
        plain[verb] ??= [];
        plain[verb].push(entry);
      }
    }
  }
  const [first] = parts;
  if (!first) return [];
  if (Object.keys(plain).length > 0) parts.push(plain);
  const instead = parts.length > 1 ? parts : [plainFormOf(first, refusal)];
  for (const part of instead) alreadyMerged.add(part);
  return instead;
}

function plainFormOf({ ack, extend, release = [] }: Settlement, refusal: unknown): Settlement {
  if (extend) return { extend: extend.map(({ receipt, lease }) => ({ receipt, lease })) };
  const { receipt, delay } = (ack ?? release)[0] as SettlementEntry<"retry">;
  if (ack) return { dead: [{ receipt, error: failureText(resultRefused(refusal)) }] };
  return { retry: [{ receipt, delay, error: `The job could not be put off: ${messageOf(refusal)}` }] };
}
