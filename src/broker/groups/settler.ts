import { checkDelay, checkList, checkOptions, invalid } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { Settled, Settlement } from "../../api/types.ts";
import { BrokerError, hasCode, quote } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { offsetOfCursor } from "../../store/log/epochs.ts";
import type { Core } from "../journal.ts";
import type { DeadLetterLog } from "./dead-letter-log.ts";
import type { Deadlines } from "./deadlines.ts";
import { storedBytesOf } from "./error-tally.ts";
import { moveErrorsToLog } from "./error-texts.ts";
import type { GroupName, QueuePosition, SettleEvent } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { backoffMs, checkLease } from "./options.ts";
import { type Claim, claimOf } from "./receipts.ts";

const MEMBERS = {
  ack: undefined,
  release: undefined,
  retry: new Set(["receipt", "delay", "error"]),
  extend: new Set(["receipt", "lease"]),
  dead: new Set(["receipt", "error"]),
} as const;
type Verb = keyof typeof MEMBERS;
const VERBS: ReadonlySet<string> = new Set(Object.keys(MEMBERS));
const EVENT_BYTES_PER_REQUEST = 40;

interface Request extends Claim {
  readonly verb: Verb;
  /** The delay of a retry, or the length of an extension. */
  readonly durationMs?: number | undefined;
  readonly error?: string | undefined;
}

type Lists = { -readonly [V in Verb]?: NonNullable<SettleEvent[V]> };

/** Acknowledges, retries, extends and gives up on leased messages. */
export class Settler {
  readonly #core: Core;
  readonly #deadlines: Deadlines;
  readonly #deadLetterLog: DeadLetterLog;
  readonly #errorMoves = new Mutex();

  constructor(core: Core, deadlines: Deadlines, deadLetterLog: DeadLetterLog) {
    this.#core = core;
    this.#deadlines = deadlines;
    this.#deadLetterLog = deadLetterLog;
  }

  async settle(name: GroupName, settlement: Settlement): Promise<Settled> {
    const { store, state, journal } = this.#core;
    state.topics.get(name.topic);
    const group = state.groups.get(name);
    const parts = inParts(requestsOf(group, settlement), journal.batchBytes);
    const failed = await Promise.all(
      parts.map((requests) => journal.write(() => this.#record(group, requests))),
    );
    if (state.groups.errors.isOverLimit(store.budgetBytes)) await this.#moveErrors();
    return { failed: failed.flat().map(({ receipt }) => ({ receipt, code: "lease_lost" })) };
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
    const failed = requests.filter((request) => {
      const message = group.pending.get(request.position);
      const earlier = ended.get(request.position);
      if (earlier)
        return !(earlier.verb === "ack" && request.verb === "ack" && earlier.lease === request.lease);
      if (!message) return request.verb !== "ack" || !this.#wasAcknowledged(group, request);
      if (message.lease !== request.lease) return true;
      if (request.verb !== "extend") ended.set(request.position, request);
      if (request.verb !== "extend" && request.verb !== "release") finished.push(message);
      addTo(lists, request, message, nowMs);
      return false;
    });
    if (Object.keys(lists).length === 0) return failed;
    const wasFull = group.pending.size + group.freed.size >= LIMITS.unsettled;
    journal.record({ type: "settle", ...group.id, ...lists });
    journal.totals.acknowledged += lists.ack?.length ?? 0;
    for (const [, , error] of lists.dead ?? []) this.#deadLetterLog.note(group.id, error);
    journal.meter.noteRuns(group, finished, Math.round(store.clock.elapsed()));
    journal.meter.count(group, "failures", finished.length - (lists.ack?.length ?? 0));
    journal.meter.count(group, "deaths", lists.dead?.length ?? 0);
    this.#deadlines.catchUp();
    if (wasFull || group.freed.size > 0) polls.wake(group.id.topic);
    return failed;
  }

  /** For a message that is no longer pending: whether this is the lease that acknowledged it. */
  #wasAcknowledged(group: Group, { position, lease }: Claim): boolean {
    if (this.#core.state.groups.find(group.id) !== group || group.dead.has(position)) return false;
    if (group.endings.has(position)) return group.endings.get(position) === lease;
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

function addTo(
  lists: Lists,
  { verb, position, durationMs, error }: Request,
  message: TrackedMessage,
  nowMs: number,
): void {
  const { maxAttempts, backoff } = message.group.settings;
  const why: [] | [string] = error === undefined ? [] : [error];
  if (verb === "ack" || verb === "release") {
    lists[verb] ??= [];
    lists[verb].push(position);
  } else if (verb === "extend") {
    lists.extend ??= [];
    lists.extend.push([position, nowMs + (durationMs as number)]);
  } else if (verb === "retry" && message.attempt < maxAttempts) {
    lists.retry ??= [];
    lists.retry.push([position, nowMs + (durationMs ?? backoffMs(backoff, message.attempt)), ...why]);
  } else {
    lists.dead ??= [];
    lists.dead.push([position, nowMs, ...why]);
  }
}

/** Checks everything before anything is written. */
function requestsOf(group: Group, settlement: Settlement): Request[] {
  checkOptions(settlement, VERBS);
  return (Object.keys(MEMBERS) as Verb[]).flatMap((verb) =>
    checkList<unknown>(verb, settlement[verb] ?? [], LIMITS.batchMessages).map((given): Request => {
      const members = MEMBERS[verb];
      if (!members) return requestOf(verb, claimOf(group, given as string));
      checkOptions(given as object, members);
      const { receipt, delay, lease, error } = given as {
        receipt: string;
        delay?: string;
        lease: string;
        error?: string;
      };
      const durationMs =
        verb === "extend" ? checkLease(lease) : delay === undefined ? undefined : checkDelay(delay, "delay");
      return requestOf(
        verb,
        claimOf(group, receipt),
        durationMs,
        error === undefined ? undefined : shortened(error),
      );
    }),
  );
}

/** Copies the fields one by one, since a spread would cost more than checking the receipt. */
function requestOf(
  verb: Verb,
  { receipt, lease, position }: Claim,
  durationMs?: number,
  error?: string,
): Request {
  return { verb, receipt, lease, position, durationMs, error };
}

function shortened(error: string): string {
  if (typeof error !== "string")
    throw invalid(`error is ${quote(error)}, which is not text`, "pass a string");
  return (
    error.length > LIMITS.errorLength ? `${error.slice(0, LIMITS.errorLength - 1)}…` : error
  ).toWellFormed();
}

/**
 * Splits the requests so that each part's event fits in a segment. There is always at least one part, so that a
 * repeated settlement still waits for the flush of the first.
 */
function inParts(requests: readonly Request[], partBytes: number): Request[][] {
  const parts: Request[][] = [[]];
  let bytes = 0;
  for (const request of requests) {
    const size = EVENT_BYTES_PER_REQUEST + (request.error === undefined ? 0 : storedBytesOf(request.error));
    if (bytes > 0 && bytes + size > partBytes) {
      parts.push([]);
      bytes = 0;
    }
    parts.at(-1)?.push(request);
    bytes += size;
  }
  return parts;
}
