/** What is known of each job, and the rules that a sighting or a delivery of it must keep. */
import assert from "node:assert/strict";
import type { Delivery, Message } from "../../src/client/types.ts";

export const JOBS = "jobs";

/** One call. It `holds` from its answer until a stop that may have taken it back. */
export interface Fact {
  refused: boolean;
  holds: boolean;
}

export interface Job {
  readonly body: string;
  readonly orderKey: string | undefined;
  readonly prepared: boolean;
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
  lease?: { readonly fact: Fact; readonly attempt: number; readonly until: number };
  /** What was said of its newest delivery. */
  verdicts: Verdict[];
  /** It became a retry or a dead letter before it could expire, so it never may. */
  readonly keeps: Fact[];
  /** A dead letter no longer holds its key back, and starts again from attempt 1. */
  mayHaveDied: boolean;
  discarded: boolean;
}

export interface Verdict {
  readonly kind: "ack" | "retry" | "dead";
  readonly fact: Fact;
  /** It must not be delivered before this. */
  notBefore: number;
}

const holds = (fact: Fact): boolean => fact.holds;
const isPossible = (fact: Fact): boolean => !fact.refused;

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

export function mayBeAcknowledged(job: Job): boolean {
  return job.verdicts.some(({ kind, fact }) => kind === "ack" && isPossible(fact));
}

export function mayExpire(job: Job, cutoffMs: number): boolean {
  return job.dueAt <= cutoffMs && !job.keeps.some(holds);
}

export function checkSighting(job: Job | undefined, message: Message): asserts job is Job {
  assert.ok(job, `Invented or long settled: ${message.text()}`);
  assert.ok(mayEnter(job), `A refused, withdrawn or prepared message was seen: ${job.body}`);
  assert.ok(message.storedAt >= job.dueAt, `A timer fired early: ${job.body}`);
  assert.equal(message.id, job.id ?? message.id, `The id changed: ${job.body}`);
  const { fact, queue, offset } = job.place ?? {};
  const same = queue === message.queue && offset === message.offset;
  assert.ok(same || !fact?.holds, `A message entered its queue twice: ${job.body}`);
}

export function checkDelivery(
  job: Job,
  delivery: Delivery,
  all: Iterable<Job>,
  nowMs: number,
  cutoffMs: number,
): void {
  for (const { kind, fact, notBefore } of job.verdicts)
    assert.ok(!fact.holds || nowMs >= notBefore, `A settled message returned after its ${kind}: ${job.body}`);
  assert.ok(!isInWork(job, nowMs), `A leased message was delivered again: ${job.body}`);
  if (job.lease?.fact.holds && !job.mayHaveDied)
    assert.ok(delivery.attempt > job.lease.attempt, `An attempt was forgotten: ${job.body}`);
  for (const other of job.orderKey === undefined ? [] : all) {
    if (other === job || other.orderKey !== job.orderKey || mayExpire(other, cutoffMs)) continue;
    assert.ok(!isInWork(other, nowMs), `Out of order: ${job.body} came while ${other.body} was in work`);
    const earlier = other.place?.fact.holds && other.place.offset < delivery.offset;
    const done = mayBeAcknowledged(other) || other.mayHaveDied;
    assert.ok(!earlier || done, `Out of order: ${job.body} came before ${other.body}`);
  }
}

function isInWork({ lease, verdicts }: Job, nowMs: number): boolean {
  return lease?.fact.holds === true && nowMs < lease.until && !verdicts.some(({ fact }) => isPossible(fact));
}
