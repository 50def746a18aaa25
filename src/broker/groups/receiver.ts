import { checkInteger, checkOptions, checkToggle } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { Delivery, ReceiveOptions } from "../../api/types.ts";
import { nextTurn } from "../../runtime/clock.ts";
import { hasCode } from "../../runtime/errors.ts";
import { PeerBudget, Share } from "../../runtime/peer-budget.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { JOBS_FORMAT } from "../../store/format/version.ts";
import { cursorAt } from "../../store/log/epochs.ts";
import type { Core } from "../journal.ts";
import { checkWait } from "../reading/queue-reader.ts";
import type { GroupAdmin } from "./admin.ts";
import type { Deadlines } from "./deadlines.ts";
import { hasUnseen, hasWork, takesBatches } from "./deliverable.ts";
import type { GroupName } from "./events.ts";
import type { GroupExpiry } from "./expiry.ts";
import type { Forwarder } from "./forwarder.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { cacheBlocked, leaseEventOf } from "./lease-event.ts";
import type { Again, First, LeasePlan, Wish } from "./lease-plan.ts";
import { StoredDelivery } from "./messages.ts";
import { checkDeliveryLease, sharesFairly } from "./options.ts";
import { Planner } from "./planner.ts";
import { checkWorkerName, type Roster } from "./roster.ts";
import type { Settler } from "./settler.ts";

const RECEIVE_OPTIONS: ReadonlySet<string> = new Set([
  "max",
  "wait",
  "lease",
  "worker",
  "keyBatch",
  "mustExist",
  "signal",
]);
/** With this many order keys waiting for their turn, a receive of batches looks for no more. */
const KEYS_AHEAD = 1000;
/** The most memory for pages that are being read, or that wait for their leases to be flushed. */
const LEASING_BYTES = 16 * LIMITS.pageBytes;

export interface ReceiverParts extends Core {
  readonly admin: GroupAdmin;
  readonly deadlines: Deadlines;
  readonly expiry: GroupExpiry;
  readonly forwarder: Forwarder;
  readonly settler: Settler;
  readonly roster: Roster;
  readonly stopping: AbortSignal;
}

interface Request extends Wish {
  readonly leaseMs?: number | undefined;
  readonly worker?: string | undefined;
  readonly signal?: AbortSignal | undefined;
}

/** Leases messages. A lease is in the log before its message goes out, so an attempt is never forgotten. */
export class Receiver {
  readonly #parts: ReceiverParts;
  readonly #planner: Planner;
  /** The groups whose cursors are on their way through a flood of blocked messages. */
  readonly #flooded = new Set<Group>();
  readonly #passTask: Task;
  readonly #leasing: PeerBudget;

  constructor(parts: ReceiverParts, scheduler: Scheduler) {
    this.#parts = parts;
    this.#leasing = new PeerBudget(LEASING_BYTES, parts.store.clock);
    this.#planner = new Planner(parts);
    this.#passTask = scheduler.schedule("pass-blocked", () => this.#passBlocked());
  }

  async receive(name: GroupName, options: ReceiveOptions = {}): Promise<{ messages: Delivery[] }> {
    checkOptions(options, RECEIVE_OPTIONS);
    const { store, state, polls, admin, deadlines, forwarder, settler, roster, stopping } = this.#parts;
    const { signal, keyBatch = false, mustExist = false } = options;
    const deadlineMs = store.clock.elapsed() + checkWait(options.wait);
    const max = checkInteger("max", options.max ?? 1, 1, LIMITS.pageMessages);
    const request = {
      max,
      keyBatch: checkToggle("keyBatch", keyBatch),
      leaseMs: options.lease === undefined ? undefined : checkDeliveryLease(options.lease),
      worker: options.worker === undefined ? undefined : checkWorkerName(options.worker),
      signal,
    };
    signal?.throwIfAborted();
    if (checkToggle("mustExist", mustExist)) admin.get(name);
    if (keyBatch && store.format.version < JOBS_FORMAT) await store.format.require(JOBS_FORMAT, "keyBatch");
    if (!mustExist && !state.groups.find(name)) await admin.put(name, {});
    for (let round = 0; ; round++) {
      signal?.throwIfAborted();
      const group = state.groups.get(name);
      roster.note(group, request.worker);
      deadlines.catchUp();
      if (deadlines.hasSpent(group) && !group.paused) {
        await deadlines.failSpent(group);
        await forwarder.hurry(group);
        continue;
      }
      // Until its failure is recorded, a message stands in front of its key's other retries.
      if (deadlines.hasFailures && group.settings.perKey !== undefined) await deadlines.settled();
      if (hasWork(store, group, keyBatch)) {
        if (round > 0) stopping.throwIfAborted();
        // An acknowledgement is never refused for room, so this is what keeps results from filling the disk.
        if (group.hasResults) await store.checkOverdraft();
        const messages = await (keyBatch ? this.#leaseBatches(group, request) : this.#lease(group, request));
        // The caller went away while the lease was being flushed.
        if (signal?.aborted && messages.length > 0)
          await settler.settle(name, { release: messages.map((each) => each.receipt) });
        else if (messages.length > 0) return { messages };
        await nextTurn();
        continue;
      }
      if (store.clock.elapsed() >= deadlineMs) return { messages: [] };
      stopping.throwIfAborted();
      await roster.whileWaiting(group, request.worker, polls.wait(name.topic, deadlineMs, signal));
    }
  }

  /** A batch is made of blocked messages, so a first plan blocks what lies ahead. The two share a flush. */
  async #leaseBatches(group: Group, request: Request): Promise<Delivery[]> {
    const looksAhead =
      takesBatches(group, true) &&
      group.keys.turns.size < KEYS_AHEAD &&
      group.cursors.some((_, queueId) => hasUnseen(this.#parts.store, group, queueId));
    const [, messages] = await Promise.all([
      looksAhead && this.#lease(group, { max: 0, keyBatch: true }),
      this.#lease(group, request),
    ]);
    return messages;
  }

  /** A group at its limit, or with busy workers, makes few plans. This finds the other keys' messages meanwhile. */
  async #passBlocked(): Promise<void> {
    const { state, store } = this.#parts;
    for (const group of [...this.#flooded]) {
      this.#flooded.delete(group);
      if (state.groups.find(group.id) === group && !store.writeRefusal) await this.#lease(group, { max: 0 });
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
        if (request.max > 0 ? !hasWork(store, group, request.keyBatch) : group.paused) return resolve([]);
        const plan = await this.#planner.plan(group, request).catch((error: unknown) => {
          if (!hasCode(error, "offset_expired")) throw error;
        });
        if (!plan || plan.lost.pending.length + plan.lost.ranges.length > 0) {
          await expiry.countExpired(group, version === group.version ? plan?.lost : undefined);
          return resolve([]);
        }
        if (plan.isCutShort && sharesFairly(group.settings)) {
          this.#flooded.add(group);
          this.#passTask.wake();
        }
        this.#leasing.release(
          page,
          plan.chosen.reduce((sum, { record }) => sum + record.size, 0),
        );
        await new Promise<void>((unlock) => {
          const operation = (): Delivery[] => {
            const wanted = version === group.version && !request.signal?.aborted;
            const deliveries = wanted ? this.#record(group, plan, request) : [];
            unlock();
            return deliveries;
          };
          journal.write(operation).then(resolve, reject).finally(unlock);
        });
      };
      group.mutex.run(planAndLease).catch(reject);
    }).finally(() => this.#leasing.release(page));
  }

  #record(
    group: Group,
    plan: LeasePlan,
    { leaseMs = group.settings.lease, worker, keyBatch }: Request,
  ): Delivery[] {
    const { store, journal, deadlines } = this.#parts;
    const { epochs, log, clock } = store;
    // The holder of a lease that ran out may have settled it while the plan was made.
    const stands = ({ message, error }: Again): boolean => group.isDue(message) && message.error === error;
    const again = plan.again.filter(stands);
    // The rest of a batch must not go out without it.
    if (keyBatch && again.length < plan.again.length) return [];
    const nowMs = clock.now();
    const chosen =
      again.length === plan.again.length
        ? plan.chosen
        : plan.chosen.filter((each) => !("message" in each) || stands(each));
    const event = leaseEventOf(group, plan, again, {
      lease: cursorAt(epochs, log.end),
      nowMs,
      leaseMs,
      worker,
      compacts: plan.unblocked.length > 0 && journal.rulesOf(group.id.topic).compacts,
    });
    if (!event) return [];
    const lapses = again.filter(({ message }) => message.lease !== undefined).length;
    journal.record(event);
    if (event.blocked) cacheBlocked(group, plan);
    // A whole number needs no memory of its own in a field.
    const leasedAtMs = Math.round(clock.elapsed());
    const firsts: First[] = [];
    const deliveries = chosen.map((each) => {
      const isAgain = "message" in each;
      const message = isAgain ? each.message : (group.pending.get(each.position) as TrackedMessage);
      message.leasedAtMs = leasedAtMs;
      message.storedAt = each.record.storedAt;
      if (message.attempt === 1 || message.firstLeasedAt === undefined) message.firstLeasedAt = nowMs;
      if (!isAgain) firsts.push(each);
      // The lease itself may have set the error, to say that the last one ran out.
      const lastError = typeof message.error === "string" ? message.error : isAgain ? each.text : undefined;
      return new StoredDelivery(message, each.record, lastError);
    });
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
