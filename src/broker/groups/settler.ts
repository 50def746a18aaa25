import { checkDelay, checkList, checkOptions, invalid } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { Settled, Settlement } from "../../api/types.ts";
import { BrokerError, hasCode, quote } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { offsetOfCursor } from "../../store/log/epochs.ts";
import type { Journal } from "../journal.ts";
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
const EVENT_BYTES_PER_ORDER = 40;

interface Order extends Claim {
  readonly verb: Verb;
  /** The delay of a retry, or the length of an extension. */
  readonly durationMs?: number | undefined;
  readonly error?: string | undefined;
}

type Lists = { -readonly [V in Verb]?: NonNullable<SettleEvent[V]> };

/** Acknowledges, retries, extends and gives up on leased messages. */
export class Settler {
  readonly #journal: Journal;
  readonly #deadlines: Deadlines;
  readonly #errorMoves = new Mutex();

  constructor(journal: Journal, deadlines: Deadlines) {
    this.#journal = journal;
    this.#deadlines = deadlines;
  }

  async settle(name: GroupName, settlement: Settlement): Promise<Settled> {
    const journal = this.#journal;
    journal.state.topics.get(name.topic);
    const group = journal.state.groups.get(name);
    const parts = inParts(ordersOf(group, settlement), journal.batchBytes);
    const failed = await Promise.all(parts.map((orders) => journal.write(() => this.#record(group, orders))));
    if (journal.state.groups.errors.isOverLimit(journal.store.budgetBytes)) await this.#moveErrors();
    return { failed: failed.flat().map(({ receipt }) => ({ receipt, code: "lease_lost" })) };
  }

  /** The caller waits for this, so that texts cannot enter memory faster than they leave it. */
  async #moveErrors(): Promise<void> {
    try {
      await this.#errorMoves.run(() => moveErrorsToLog(this.#journal));
    } catch (error) {
      // The settlement is stored all the same. The task `move-errors` tries again, and reports what fails.
      if (!(error instanceof BrokerError)) throw error;
    }
  }

  /** Gives the orders that failed. */
  #record(group: Group, orders: readonly Order[]): Order[] {
    const nowMs = this.#journal.store.clock.now();
    const lists: Lists = {};
    const ended = new Map<QueuePosition, Order>();
    const failed = orders.filter((order) => {
      const message = group.pending.get(order.position);
      const earlier = ended.get(order.position);
      if (earlier) return !(earlier.verb === "ack" && order.verb === "ack" && earlier.lease === order.lease);
      if (!message) return order.verb !== "ack" || !this.#wasAcknowledged(group, order);
      if (message.lease !== order.lease) return true;
      if (order.verb !== "extend") ended.set(order.position, order);
      addTo(lists, order, message, nowMs);
      return false;
    });
    if (Object.keys(lists).length === 0) return failed;
    const wasFull = group.pending.size + group.freed.size >= LIMITS.unsettled;
    this.#journal.record({ type: "settle", ...group.id, ...lists });
    this.#journal.totals.acknowledged += lists.ack?.length ?? 0;
    this.#deadlines.catchUp();
    if (wasFull || group.freed.size > 0) this.#journal.polls.wake(group.id.topic);
    return failed;
  }

  /** For a message that is no longer pending: whether this is the lease that acknowledged it. */
  #wasAcknowledged(group: Group, { position, lease }: Claim): boolean {
    if (this.#journal.state.groups.find(group.id) !== group || group.dead.has(position)) return false;
    if (group.endings.has(position)) return group.endings.get(position) === lease;
    const givenAtOffset = Number(lease.slice(lease.lastIndexOf("-") + 1));
    try {
      // Under `async`, a crash can take back the lease itself. If it did not fit in its segment, the
      // padding can outlive it: so an epoch that ended with that segment proves nothing.
      const { epochs, segmentBytes } = this.#journal.store;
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
  { verb, position, durationMs, error }: Order,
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
function ordersOf(group: Group, settlement: Settlement): Order[] {
  checkOptions(settlement, VERBS);
  return (Object.keys(MEMBERS) as Verb[]).flatMap((verb) =>
    checkList<unknown>(verb, settlement[verb] ?? [], LIMITS.batchMessages).map((given): Order => {
      const members = MEMBERS[verb];
      if (!members) return orderOf(verb, claimOf(group, given as string));
      checkOptions(given as object, members);
      const { receipt, delay, lease, error } = given as {
        receipt: string;
        delay?: string;
        lease: string;
        error?: string;
      };
      const durationMs =
        verb === "extend" ? checkLease(lease) : delay === undefined ? undefined : checkDelay(delay, "delay");
      return orderOf(
        verb,
        claimOf(group, receipt),
        durationMs,
        error === undefined ? undefined : shortened(error),
      );
    }),
  );
}

/** Written out, since spreading costs more than checking the receipt. */
function orderOf(
  verb: Verb,
  { receipt, lease, position }: Claim,
  durationMs?: number,
  error?: string,
): Order {
  return { verb, receipt, lease, position, durationMs, error };
}

function shortened(error: string): string {
  if (typeof error !== "string")
    throw invalid(`error is ${quote(error)}, which is not text`, "pass a string");
  return (
    error.length > LIMITS.errorLength ? `${error.slice(0, LIMITS.errorLength - 1)}…` : error
  ).toWellFormed();
}

/** Each part's event fits in a segment. There is always one, so that even a repeat waits for the first's flush. */
function inParts(orders: readonly Order[], partBytes: number): Order[][] {
  const parts: Order[][] = [[]];
  let bytes = 0;
  for (const order of orders) {
    const size = EVENT_BYTES_PER_ORDER + (order.error === undefined ? 0 : storedBytesOf(order.error));
    if (bytes > 0 && bytes + size > partBytes) {
      parts.push([]);
      bytes = 0;
    }
    parts.at(-1)?.push(order);
    bytes += size;
  }
  return parts;
}
