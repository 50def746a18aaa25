import type { Scheduler } from "../runtime/scheduler.ts";
import type { MessageStore } from "../store/message-store.ts";
import type { StoreUser } from "../store/store.ts";
import { DeferredQuota } from "./deferred/quota.ts";
import { Timers } from "./deferred/timers.ts";
import { Transactions } from "./deferred/transactions.ts";
import { GroupAdmin } from "./groups/admin.ts";
import { DeadLetterLog } from "./groups/dead-letter-log.ts";
import { DeadLetters } from "./groups/dead-letters.ts";
import { Deadlines } from "./groups/deadlines.ts";
import { GroupExpiry } from "./groups/expiry.ts";
import { Receiver } from "./groups/receiver.ts";
import { Settler } from "./groups/settler.ts";
import { type Core, Journal } from "./journal.ts";
import { rememberKeepUnconsumed } from "./keep-unconsumed.ts";
import { Losses } from "./losses.ts";
import { LongPolls } from "./reading/long-polls.ts";
import { Lookups } from "./reading/lookups.ts";
import { QueueReader } from "./reading/queue-reader.ts";
import { Sender } from "./sending/sender.ts";
import type { BrokerSettings } from "./settings.ts";
import type { BrokerState } from "./state.ts";
import { TopicAdmin } from "./topics/admin.ts";

/** The parts that serve a broker's calls, wired to one another and to the store. */
export class Services implements Core {
  readonly store: MessageStore;
  readonly state: BrokerState;
  readonly polls: LongPolls;
  readonly journal: Journal;
  readonly autoCreatesTopics: boolean;
  readonly topics: TopicAdmin;
  readonly sender: Sender;
  readonly reader: QueueReader;
  readonly lookups: Lookups;
  readonly quota: DeferredQuota;
  readonly losses: Losses;
  readonly timers: Timers;
  readonly transactions: Transactions;
  readonly groups: GroupAdmin;
  readonly deadlines: Deadlines;
  readonly expiry: GroupExpiry;
  readonly receiver: Receiver;
  readonly settler: Settler;
  readonly deadLetterLog: DeadLetterLog;
  readonly deadLetters: DeadLetters;
  readonly #scheduler: Scheduler;
  readonly #keepUnconsumed: boolean;

  constructor(
    store: MessageStore,
    state: BrokerState,
    settings: BrokerSettings,
    scheduler: Scheduler,
    stopping: AbortSignal,
  ) {
    const keepUnconsumed = settings.keepUnconsumed ?? state.keepUnconsumed;
    const polls = new LongPolls(scheduler, store.clock);
    const autoCreatesTopics = settings.autoCreateTopics;
    const journal = new Journal(store, state, polls, keepUnconsumed);
    const core: Core = { store, state, polls, autoCreatesTopics, journal };
    this.#scheduler = scheduler;
    this.#keepUnconsumed = keepUnconsumed;
    this.store = store;
    this.state = state;
    this.polls = polls;
    this.journal = journal;
    this.autoCreatesTopics = autoCreatesTopics;
    this.quota = new DeferredQuota(core, settings.maxHeld);
    this.expiry = new GroupExpiry(core, this.quota, scheduler, keepUnconsumed);
    this.losses = new Losses(core, this.expiry, scheduler, stopping);
    this.timers = new Timers(core, scheduler, this.quota, this.losses);
    this.transactions = new Transactions(core, scheduler, settings.transactionTimeout, this.losses);
    this.deadLetterLog = new DeadLetterLog(store.clock, stopping);
    this.deadlines = new Deadlines(core, this.deadLetterLog, scheduler, stopping);
    const { quota, expiry, timers, transactions, deadlines } = this;
    this.topics = new TopicAdmin(core);
    this.sender = new Sender({ ...core, timers, transactions, quota }, settings.dedupWindow);
    this.reader = new QueueReader(store, state.topics, polls, stopping);
    this.lookups = new Lookups(core, timers);
    this.groups = new GroupAdmin(core, deadlines, keepUnconsumed);
    this.settler = new Settler(core, deadlines, this.deadLetterLog);
    const { groups: admin, settler } = this;
    this.receiver = new Receiver({ ...core, admin, deadlines, expiry, settler, stopping });
    this.deadLetters = new DeadLetters(core, admin, deadlines);
  }

  /** Puts the state in order and gives what the store must be started with, so that its cleaner knows what to keep. */
  async prepare(): Promise<StoreUser> {
    const { store, state, polls } = this;
    await rememberKeepUnconsumed(this, this.#scheduler, this.#keepUnconsumed);
    // Not left to the background: a snapshot would keep the low count, and firing would lower it further.
    if (state.timers.isIncomplete && !store.writeRefusal) await this.losses.writeOff();
    await this.timers.allowRewind();
    this.quota.warnIfCrowding();
    return {
      beforeTrim: (start) => this.#saveBefore(start),
      afterTrim: () => this.expiry.countAllExpired(),
      onHighWater: () => polls.announce(store.log.highWater),
    };
  }

  /** Copies forward what must outlive the log below `start`. False if `keepUnconsumed` holds that part back. */
  async #saveBefore(start: number): Promise<boolean> {
    const { store, timers, transactions, expiry, losses } = this;
    await losses.writeOff();
    if (await expiry.holdsBack(start)) return false;
    // Timers are found through their queue, which shows only what has been acknowledged.
    await store.acknowledge();
    await timers.copyForward(start);
    await transactions.copyForward(start);
    // Asked again, as a group may have been made or moved meanwhile.
    return (await expiry.copyForward(start)) && !(await expiry.holdsBack(start));
  }
}
