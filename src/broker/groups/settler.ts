import type { Settled, Settlement } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { SteadyClock } from "../../runtime/steady-clock.ts";
import { JOBS_FORMAT } from "../../store/format/version.ts";
import { offsetOfCursor } from "../../store/log/epochs.ts";
import type { Core, Entry } from "../journal.ts";
import type { Rules } from "../topics/policy.ts";
import type { OnDeath } from "./dead-letter-log.ts";
import type { Deadlines } from "./deadlines.ts";
import { moveErrorsToLog } from "./error-texts.ts";
import { type GroupName, offsetOf, type QueuePosition, queueIdOf, type SettleEvent } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import type { LateResult } from "./late-results.ts";
import { backoffMs, hasLimits } from "./options.ts";
import type { Claim } from "./receipts.ts";
import { reportEntry } from "./reports.ts";
import type { Roster } from "./roster.ts";
import {
  inParts,
  needsJobsFormat,
  type Request,
  reportBytesOf,
  requestsOf,
  type Verb,
} from "./settle-requests.ts";

/** A result that comes sooner than this after its send goes by its message's own retention. */
const LATE_MS = 60_000;

type Lists = { -readonly [V in Verb]?: NonNullable<SettleEvent[V]> };

/** Acknowledges, retries, extends and gives up on leased messages. */
export class Settler {
  readonly #core: Core;
  readonly #deadlines: Deadlines;
  readonly #onDeath: OnDeath;
  readonly #roster: Roster;
  readonly #errorMoves = new Mutex();

  constructor(core: Core, deadlines: Deadlines, onDeath: OnDeath, roster: Roster) {
    this.#roster = roster;
    this.#core = core;
    this.#deadlines = deadlines;
    this.#onDeath = onDeath;
  }

  async settle(name: GroupName, settlement: Settlement): Promise<Settled> {
    const { store, state, journal } = this.#core;
    state.topics.get(name.topic);
    const group = state.groups.get(name);
    const all = requestsOf(group, settlement);
    if (all.some(needsJobsFormat)) await this.#makeWayFor(all);
    const parts = inParts(all, journal.batchBytes, (request) =>
      this.#hasReport(request, group.pending.get(request.position)),
    );
    const failed = await Promise.all(
      parts.map((requests) => journal.write(() => this.#record(group, requests))),
    );
    if (state.groups.errors.isOverLimit(store.budgetBytes)) await this.#moveErrors();
    return { failed: failed.flat().map(({ receipt }) => ({ receipt, code: "lease_lost" })) };
  }

  /** Throws unless every result, progress and delay can be recorded. */
  async #makeWayFor(requests: readonly Request[]): Promise<void> {
    const { log, format } = this.#core.store;
    for (const request of requests) if (request.json !== undefined) log.checkFits(reportBytesOf(request));
    await format.require(JOBS_FORMAT, "A result, a progress or a release with a delay");
  }

  /** An acknowledgement is never refused for room, because it is what frees room. So a full store passes over only progress. */
  #hasReport({ verb, json }: Request, message: TrackedMessage | undefined): boolean {
    const { store } = this.#core;
    if (verb !== "ack") return json !== undefined && !store.sendRefusal;
    return (
      json !== undefined || (message !== undefined && isRerun(message) && store.format.version >= JOBS_FORMAT)
    );
  }

  /** The caller waits for this, so that texts cannot enter memory faster than they leave it. */
  async #moveErrors(): Promise<void> {
    try {
      await this.#errorMoves.run(() => moveErrorsToLog(this.#core));
    } catch (error) {
      // The settlement is stored all the same. The task `move-errors` tries again, and reports what fails.
      if (!(error instanceof BrokerError)) throw error;
    }
  }

  /** Within a write. Returns the requests whose lease was lost. */
  #record(group: Group, requests: readonly Request[]): Request[] {
    const { store, polls, journal } = this.#core;
    const nowMs = store.clock.now();
    const lists: Lists = {};
    const ended = new Map<QueuePosition, Request>();
    const finished: TrackedMessage[] = [];
    const reports: Entry[] = [];
    const withResults: TrackedMessage[] = [];
    let worker: string | undefined;
    const failed = requests.filter((request) => {
      const message = group.pending.get(request.position);
      const earlier = ended.get(request.position);
      if (earlier)
        return !(
          earlier.verb === "ack" &&
          request.verb === "ack" &&
          (earlier.lease === request.lease || request.anyAttempt)
        );
      if (!message) return request.verb !== "ack" || !this.#wasAcknowledged(group, request);
      const holds =
        message.lease === request.lease || (request.anyAttempt && this.#stands(group, request.lease));
      if (!holds || (request.unlessLapsed && message.dueAt <= nowMs)) return true;
      if (request.verb === "extend" && !mayExtend(message, nowMs)) return true;
      if (message.worker !== worker) this.#roster.note(group, message.worker);
      worker = message.worker;
      if (this.#hasReport(request, message))
        reports.push(
          reportEntry(store, request.verb === "ack" ? "result" : "progress", message, request.json),
        );
      if (request.verb === "ack" && request.json !== undefined) withResults.push(message);
      if (request.verb !== "extend") ended.set(request.position, request);
      if (request.verb !== "extend" && request.verb !== "release") finished.push(message);
      addTo(lists, request, message, nowMs, store.clock);
      return false;
    });
    if (Object.keys(lists).length === 0) return failed;
    const wasAtLimit = group.isFull || group.room <= 0;
    // After a seek back, a dead letter can run again. Once it has succeeded, a redrive must not repeat it.
    const places =
      group.dead.size > 0 ? (lists.ack ?? []).filter((position) => group.dead.has(position)) : [];
    const discards = places.length > 0 ? [journal.entryOf({ type: "discard", ...group.id, places })] : [];
    group.hasResults ||= withResults.length > 0;
    const late = withResults.length > 0 ? lateOf(withResults, journal.rulesOf(group.id.topic), nowMs) : [];
    journal.append([
      ...reports,
      ...discards,
      journal.entryOf({ type: "settle", ...group.id, ...lists, ...(late.length > 0 && { late }) }),
    ]);
    journal.totals.acknowledged += lists.ack?.length ?? 0;
    for (const [, , error] of lists.dead ?? []) this.#onDeath(group, error);
    journal.meter.noteRuns(group, finished, Math.round(store.clock.elapsed()));
    journal.meter.count(group, "failures", finished.length - (lists.ack?.length ?? 0));
    journal.meter.count(group, "deaths", lists.dead?.length ?? 0);
    this.#deadlines.catchUp();
    if (wasAtLimit || group.keys.hasDeliverable) polls.wake(group.id.topic);
    return failed;
  }

  /** For a message that is no longer pending: whether this is the lease that acknowledged it. */
  #wasAcknowledged(group: Group, { position, lease }: Claim): boolean {
    if (this.#core.state.groups.find(group.id) !== group || group.dead.has(position)) return false;
    const ending = group.tracked.endings.get(position);
    return ending ? ending.lease === lease : this.#stands(group, lease);
  }

  /** Whether a lease is in the log, with no seek since. The position of one that is not may now be another message's. */
  #stands(group: Group, lease: string): boolean {
    const givenAtOffset = Number(lease.slice(lease.lastIndexOf("-") + 1));
    try {
      // Under `async`, a crash can take back the lease itself. If it did not fit in its segment, the
      // padding can outlive it: so an epoch that ended with that segment proves nothing.
      const { epochs, segmentBytes } = this.#core.store;
      const segmentEnd = givenAtOffset - (givenAtOffset % segmentBytes) + segmentBytes;
      const reached = offsetOfCursor(epochs, lease.replace(/\d+$/, String(segmentEnd + 1)));
      const survived = reached > givenAtOffset && reached !== segmentEnd;
      return survived && givenAtOffset > group.soughtAtOffset;
    } catch (error) {
      if (hasCode(error, "invalid_request")) return false;
      throw error;
    }
  }
}

/** The first of each queue that has used a good part of its retention, in a work queue. */
function lateOf(
  messages: readonly TrackedMessage[],
  { keepsUnconsumed, retentionMs }: Rules,
  nowMs: number,
): LateResult[] {
  if (!keepsUnconsumed || retentionMs === 0 || retentionMs === Infinity) return [];
  const firsts = new Map<number, QueuePosition>();
  for (const { position, storedAt = 0 } of messages) {
    if (nowMs - storedAt <= Math.min(LATE_MS, retentionMs / 2)) continue;
    firsts.set(queueIdOf(position), Math.min(position, firsts.get(queueIdOf(position)) ?? position));
  }
  return Array.from(firsts.values(), (position) => [position, nowMs]);
}

/** Such a job gets a report even with no result, which remembers its attempt and replaces an earlier result. */
function isRerun({ group, position, attempt }: TrackedMessage): boolean {
  return (
    attempt > 1 ||
    (group.replayEnds.length > 0 && offsetOf(position) < (group.replayEnds[queueIdOf(position)] ?? 0))
  );
}

/** A lease that has run out can still be extended, unless another message may have taken its place under a limit. */
function mayExtend(
  { group, keyName, lease, leased, timesOutAt = Infinity }: TrackedMessage,
  nowMs: number,
): boolean {
  if (nowMs >= timesOutAt) return false;
  if (leased || hasLimits(group.settings)) return leased;
  return [...(group.keys.find(keyName)?.messages ?? [])].every((each) => each.lease === lease);
}

function addTo(
  lists: Lists,
  { verb, position, durationMs, error }: Request,
  message: TrackedMessage,
  nowMs: number,
  clock: SteadyClock,
): void {
  const { maxAttempts, backoff } = message.group.settings;
  const why: [] | [string] = error === undefined ? [] : [error];
  if (verb === "ack") {
    lists.ack ??= [];
    lists.ack.push(position);
  } else if (verb === "release") {
    lists.release ??= [];
    lists.release.push(durationMs ? [position, nowMs + durationMs] : position);
  } else if (verb === "extend") {
    lists.extend ??= [];
    lists.extend.push([position, Math.min(nowMs + (durationMs as number), message.timesOutAt ?? Infinity)]);
  } else if (verb === "retry" && message.attempt < maxAttempts) {
    lists.retry ??= [];
    lists.retry.push([
      position,
      nowMs + (durationMs ?? backoffMs(backoff, message.attempt, clock.jitter())),
      ...why,
    ]);
  } else {
    lists.dead ??= [];
    lists.dead.push([position, nowMs, ...why]);
  }
}
