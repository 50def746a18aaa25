/** What is known of each job, and the rules that a sighting or a delivery of it must keep. */
import assert from "node:assert/strict";
import type { Delivery, Message } from "../../src/api/types.ts";
import { type Fact, holds, isPossible } from "./calls.ts";
import type { Life } from "./workload.ts";

export const JOBS = "jobs";

export interface Job {
  readonly body: string;
  readonly orderKey: string | undefined;
  readonly idempotencyKey: string | undefined;
  readonly prepared: boolean;
  readonly sentAt: number;
  /** The earliest that it may enter its queue. */
  readonly dueAt: number;
  readonly delayed: boolean;
  readonly send: Fact;
  readonly commits: Fact[];
  /** Cancellations and rollbacks. */
  readonly withdrawals: Fact[];
  id?: string;
  expiresAt?: number | undefined;
  place?: { readonly fact: Fact; readonly queue: number; readonly offset: number };
  lease?: Lease | undefined;
  /** What was said of its newest delivery. */
  verdicts: Verdict[];
  /** It became a retry or a dead letter before it could expire, so it never may. */
  keeps: Fact[];
  /** A dead letter no longer holds its key back, and starts again from attempt 1. */
  mayHaveDied: boolean;
  discarded: boolean;
}

export interface Lease {
  readonly fact: Fact;
  readonly attempt: number;
  readonly askedAt: number;
  /** Its first end, and then each extension's. */
  readonly ends: { readonly fact: Fact; readonly until: number }[];
}

export interface Verdict {
  /** A `skip` is a seek past it. */
  readonly kind: "ack" | "retry" | "dead" | "release" | "skip";
  readonly fact: Fact;
  readonly givenAt: number;
  /** It must not be delivered before this. */
  notBefore: number;
}

/** Once every delay has passed. */
export function mustEnter(job: Job): boolean {
  if (job.place?.fact.holds) return true;
  return job.prepared ? job.commits.some(holds) : job.send.holds && !job.withdrawals.some(isPossible);
}

export function mayEnter(job: Job): boolean {
  return (
    isPossible(job.send) && !job.withdrawals.some(holds) && (!job.prepared || job.commits.some(isPossible))
  );
}

export function mustBeOpen(job: Job, nowMs: number): boolean {
  const untouched = ![...job.commits, ...job.withdrawals].some(isPossible);
  return job.prepared && job.send.holds && untouched && nowMs < (job.expiresAt as number);
}

function mayHaveHad(job: Job, ...kinds: Verdict["kind"][]): boolean {
  return job.verdicts.some(({ kind, fact }) => kinds.includes(kind) && isPossible(fact));
}

export function mayBeDone(job: Job): boolean {
  return mayHaveHad(job, "ack", "skip");
}

/** The earliest that its age can count from. A store that is misled may fire its timer early. */
export function agesFrom(job: Job, { clock }: Life): number {
  return clock.isTrustedSince(job.sentAt) ? job.dueAt : clock.earliestSince(job.sentAt);
}

export function mayExpire(job: Job, life: Life): boolean {
  return agesFrom(job, life) <= life.retention.unconsumedCutoffMs && !job.keeps.some(holds);
}

/** Whether it is certainly not in its queue yet. */
export function isParked(job: Job, life: Life): boolean {
  return job.prepared ? !job.commits.some(isPossible) : agesFrom(job, life) > life.clock.trueNow;
}

/** Cancelling a message, or rolling it back, frees its idempotency key. */
export function mayHoldKey(job: Job): boolean {
  return isPossible(job.send) && !job.withdrawals.some(holds);
}

export function mustHoldKey(job: Job, { clock, retention }: Life): boolean {
  const stands = job.prepared ? job.commits.some(holds) || mustBeOpen(job, clock.trueNow) : mustEnter(job);
  return job.send.holds && stands && clock.isTrustedSince(job.sentAt) && job.sentAt > retention.cutoffMs;
}

export function checkSighting(job: Job | undefined, message: Message, { clock }: Life): asserts job is Job {
  assert.ok(job, `Invented or long settled: ${message.text()}`);
  assert.ok(mayEnter(job), `A refused, withdrawn or prepared message was seen: ${job.body}`);
  const isEarly = Math.min(message.storedAt, clock.trueNow) < job.dueAt && clock.isTrustedSince(job.sentAt);
  assert.ok(!isEarly, `A timer fired early: ${job.body}`);
  assert.equal(message.id, job.id ?? message.id, `The id changed: ${job.body}`);
  const { fact, queue, offset } = job.place ?? {};
  const same = queue === message.queue && offset === message.offset;
  assert.ok(same || !fact?.holds, `A message entered its queue twice: ${job.body}`);
}

export function checkDelivery(job: Job, delivery: Delivery, all: Iterable<Job>, life: Life): void {
  const { clock } = life;
  for (const { kind, fact, givenAt, notBefore } of job.verdicts) {
    const isOver = clock.trueNow >= notBefore || (kind === "retry" && !clock.isTrustedSince(givenAt));
    assert.ok(!fact.holds || isOver, `A settled message returned after its ${kind}: ${job.body}`);
  }
  assert.ok(!isInWork(job, life), `A leased message was delivered again: ${job.body}`);
  if (job.lease?.fact.holds && !job.mayHaveDied) {
    const leastAttempt = job.lease.attempt + (mayHaveHad(job, "release") ? 0 : 1);
    assert.ok(delivery.attempt >= leastAttempt, `An attempt was forgotten: ${job.body}`);
  }
  for (const other of job.orderKey === undefined ? [] : all) {
    if (other === job || other.orderKey !== job.orderKey || mayExpire(other, life)) continue;
    assert.ok(!isInWork(other, life), `Out of order: ${job.body} came while ${other.body} was in work`);
    const earlier = other.place?.fact.holds && other.place.offset < delivery.offset;
    const done = mayBeDone(other) || other.mayHaveDied;
    assert.ok(!earlier || done, `Out of order: ${job.body} came before ${other.body}`);
  }
}

function isInWork({ lease, verdicts }: Job, { clock }: Life): boolean {
  if (!lease?.fact.holds || !clock.isTrustedSince(lease.askedAt)) return false;
  // An extension that is in doubt may have shortened it.
  const ends = lease.ends.slice(lease.ends.findLastIndex(({ fact }) => fact.holds));
  const lasts = ends.every(({ fact, until }) => fact.refused || clock.trueNow < until);
  return lasts && !verdicts.some(({ fact }) => isPossible(fact));
}
