import { checkInteger, checkOptions } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { Delivery, ReceiveOptions } from "../../api/types.ts";
import { nextTurn } from "../../runtime/clock.ts";
import { hasCode } from "../../runtime/errors.ts";
import { PeerBudget, Share } from "../../runtime/peer-budget.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { cursorAt } from "../../store/log/epochs.ts";
import type { Core } from "../journal.ts";
import { checkWait } from "../reading/queue-reader.ts";
import type { GroupAdmin } from "./admin.ts";
import type { Deadlines } from "./deadlines.ts";
import type { GroupName, LeaseEvent, QueuePosition } from "./events.ts";
import type { GroupExpiry } from "./expiry.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { KeySearch } from "./key-search.ts";
import { hasWork, LeasePlan } from "./lease-plan.ts";
import { StoredDelivery } from "./messages.ts";
import { checkLease } from "./options.ts";
import type { Settler } from "./settler.ts";

const RECEIVE_OPTIONS: ReadonlySet<string> = new Set(["max", "wait", "lease", "signal"]);
/** How many positions of blocked messages a group may cache, shared among its order keys. */
const KNOWN_POSITIONS = 500_000;
const KNOWN_POSITIONS_PER_KEY = 4096;
/** The most memory for pages that are being read, or that wait for their leases to be flushed. */
const LEASING_BYTES = 16 * LIMITS.pageBytes;

export interface ReceiverParts extends Core {
  readonly admin: GroupAdmin;
  readonly deadlines: Deadlines;
  readonly expiry: GroupExpiry;
  readonly settler: Settler;
  readonly stopping: AbortSignal;
}

interface Request {
  readonly max: number;
  readonly leaseMs: number | undefined;
  readonly signal: AbortSignal | undefined;
}

/** Leases messages. A lease is in the log before its message goes out, so an attempt is never forgotten. */
export class Receiver {
  readonly #parts: ReceiverParts;
  readonly #search: KeySearch;
  readonly #leasing: PeerBudget;

  constructor(parts: ReceiverParts) {
    this.#parts = parts;
    this.#leasing = new PeerBudget(LEASING_BYTES, parts.store.clock);
    this.#search = new KeySearch(parts.store);
  }

  async receive(name: GroupName, options: ReceiveOptions = {}): Promise<{ messages: Delivery[] }> {
    checkOptions(options, RECEIVE_OPTIONS);
    const { store, state, polls, admin, deadlines, settler, stopping } = this.#parts;
    const { signal } = options;
    const deadlineMs = store.clock.elapsed() + checkWait(options.wait);
    const max = checkInteger("max", options.max ?? 1, 1, LIMITS.pageMessages);
    const request = {
      max,
      leaseMs: options.lease === undefined ? undefined : checkLease(options.lease),
      signal,
    };
    signal?.throwIfAborted();
    if (!state.groups.find(name)) await admin.put(name, {});
    for (let round = 0; ; round++) {
      signal?.throwIfAborted();
      const group = state.groups.get(name);
      deadlines.catchUp();
      if (hasWork(store, group)) {
        if (round > 0) stopping.throwIfAborted();
        const messages = await this.#lease(group, request);
        // The caller went away while the lease was being flushed.
        if (signal?.aborted && messages.length > 0)
          await settler.settle(name, { release: messages.map((each) => each.receipt) });
        else if (messages.length > 0) return { messages };
        await nextTurn();
        continue;
      }
      if (store.clock.elapsed() >= deadlineMs) return { messages: [] };
      stopping.throwIfAborted();
      await polls.wait(name.topic, deadlineMs, signal);
    }
  }

  /** The group's mutex is released at the append, and not at its flush, so that many receivers share one flush. */
  #lease(group: Group, request: Request): Promise<Delivery[]> {
    const { store, journal, expiry, stopping } = this.#parts;
    const page = new Share();
    return new Promise<Delivery[]>((resolve, reject) => {
      const planAndLease = async (): Promise<void> => {
        if (!this.#leasing.take(page, LIMITS.pageBytes))
          await this.#leasing.wait(page, LIMITS.pageBytes, stopping);
        const { version } = group;
        if (!hasWork(store, group)) return resolve([]);
        const plan = await LeasePlan.make(store, this.#search, group, request.max, journal.batchBytes).catch(
          (error: unknown) => {
            if (!hasCode(error, "offset_expired")) throw error;
          },
        );
        if (!plan || plan.lost.pending.length + plan.lost.keyNames.length > 0) {
          await expiry.countExpired(group, version === group.version ? plan?.lost : undefined);
          return resolve([]);
        }
        const chosen = [...plan.again, ...plan.unblocked, ...plan.fresh];
        this.#leasing.release(
          page,
          chosen.reduce((sum, { record }) => sum + record.size, 0),
        );
        await new Promise<void>((unlock) => {
          const operation = (): Delivery[] => {
            const wanted = version === group.version && !request.signal?.aborted;
            const deliveries = wanted
              ? this.#record(group, plan, request.leaseMs ?? group.settings.lease)
              : [];
            unlock();
            return deliveries;
          };
          journal.write(operation).then(resolve, reject).finally(unlock);
        });
      };
      group.mutex.run(planAndLease).catch(reject);
    }).finally(() => this.#leasing.release(page));
  }

  #record(group: Group, plan: LeasePlan, leaseMs: number): Delivery[] {
    const { store, journal, deadlines } = this.#parts;
    const { epochs, log, clock } = store;
    const { cursors, fresh, unblocked } = plan;
    // The holder of a lease that ran out may have settled it while the plan was made.
    const again = plan.again.filter(
      ({ message, error }) => group.ready.has(message) && message.error === error,
    );
    if (cursors.length + unblocked.length + again.length === 0) return [];
    const blocked = [...plan.blocked];
    const event: LeaseEvent = {
      type: "lease",
      ...group.id,
      lease: cursorAt(epochs, log.end),
      until: clock.now() + leaseMs,
      cursors,
      fresh: fresh.map(({ position, keyName }) => (keyName === undefined ? position : [position, keyName])),
      ...(unblocked.length > 0 && { unblocked: unblocked.map(({ position, key }) => [position, key.name]) }),
      ...(unblocked.length > 0 && this.#parts.journal.rulesOf(group.id.topic).compacts && { compacts: true }),
      ...(again.length > 0 && { again: again.map(({ message }) => message.position) }),
      ...(blocked.length > 0 && {
        blocked: blocked.map(([keyName, positions]) => [
          keyName,
          positions[0] as QueuePosition,
          positions.at(-1) as QueuePosition,
          positions.length,
        ]),
      }),
    };
    const lapses = again.filter(({ message }) => message.lease !== undefined).length;
    journal.record(event);
    for (const [keyName, positions] of blocked) cacheBlocked(group, keyName, positions);
    // A whole number needs no memory of its own in a field.
    const leasedAtMs = Math.round(clock.elapsed());
    const deliver = (message: TrackedMessage, record: StoredRecord, lastError?: string): Delivery => {
      message.leasedAtMs = leasedAtMs;
      return new StoredDelivery(message, record, lastError);
    };
    const deliveries = again.map(
      // The lease itself may have set the error, to say that the last one ran out.
      ({ message, record, text }) =>
        deliver(message, record, typeof message.error === "string" ? message.error : text),
    );
    const firsts = [...unblocked, ...fresh];
    for (const { position, record } of firsts)
      deliveries.push(deliver(group.pending.get(position) as TrackedMessage, record));
    const { meter } = journal;
    meter.noteWaits(group, firsts, clock.now());
    meter.count(group, "deliveries", deliveries.length);
    meter.count(group, "retries", again.filter(({ message }) => message.attempt > 1).length);
    meter.count(group, "lapses", lapses);
    journal.totals.delivered += deliveries.length;
    deadlines.catchUp();
    return deliveries;
  }
}

/** Adds positions that were just blocked to their key's cache, if it held all that came before them. */
function cacheBlocked(group: Group, name: string, positions: QueuePosition[]): void {
  const key = group.orderedKeys.get(name);
  if (!key || key.known.length + positions.length !== key.blocked) return;
  const room =
    Math.min(KNOWN_POSITIONS_PER_KEY, Math.ceil(KNOWN_POSITIONS / group.orderedKeys.size)) - key.known.length;
  if (room > 0) key.known = positions.slice(0, room).reverse().concat(key.known);
}
