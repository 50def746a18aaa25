import type { Scheduler } from "../runtime/scheduler.ts";
import type { MessageStore } from "../store/message-store.ts";
import type { StoreUser } from "../store/store.ts";
import { DeferredQuota } from "./deferred/quota.ts";
import { Timers } from "./deferred/timers.ts";
import { Transactions } from "./deferred/transactions.ts";
import { GroupAdmin } from "./groups/admin.ts";
import { DeadLetters } from "./groups/dead-letters.ts";
import { Deadlines } from "./groups/deadlines.ts";
import { GroupExpiry } from "./groups/expiry.ts";
import { Receiver } from "./groups/receiver.ts";
import { Settler } from "./groups/settler.ts";
import { Journal } from "./journal.ts";
import { rememberKeepUnconsumed } from "./keep-unconsumed.ts";
import { keeperOf } from "./keeper.ts";
import { Losses } from "./losses.ts";
import { LongPolls } from "./reading/long-polls.ts";
import { Lookups } from "./reading/lookups.ts";
import { QueueReader } from "./reading/queue-reader.ts";
import { Sender } from "./sending/sender.ts";
import type { BrokerSettings } from "./settings.ts";
import type { BrokerState } from "./state.ts";
import { TopicAdmin } from "./topics/admin.ts";

/** The parts that serve a broker's calls, wired to one another and to the store. */
export class Services {
  readonly journal: Journal;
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
    const journal = new Journal(store, state, polls);
    const quota = new DeferredQuota(journal, settings.maxHeld);
    const expiry = new GroupExpiry(journal, quota, scheduler, keepUnconsumed);
    const losses = new Losses(journal, expiry, scheduler, stopping);
    const timers = new Timers(journal, scheduler, quota, losses);
    const transactions = new Transactions(journal, scheduler, settings.transactionTimeout, losses);
    const deadlines = new Deadlines(journal, scheduler, stopping);
    this.#scheduler = scheduler;
    this.#keepUnconsumed = keepUnconsumed;
    this.journal = journal;
    this.quota = quota;
    this.losses = losses;
    this.timers = timers;
    this.transactions = transactions;
    this.deadlines = deadlines;
    this.expiry = expiry;
    this.topics = new TopicAdmin(journal);
    this.sender = new Sender({ journal, timers, transactions, quota }, settings.dedupWindow);
    this.reader = new QueueReader(store, state.topics, polls, stopping);
    this.lookups = new Lookups(journal, timers);
    this.groups = new GroupAdmin(journal, deadlines, keepUnconsumed);
    this.settler = new Settler(journal, deadlines);
    this.receiver = new Receiver({
      journal,
      admin: this.groups,
      deadlines,
      expiry,
      settler: this.settler,
      stopping,
    });
    this.deadLetters = new DeadLetters(journal, this.groups, deadlines);
  }

  /** Puts the state in order and gives what the store must be started with, so that its cleaner knows what to keep. */
  async prepare(): Promise<StoreUser> {
    const { journal, timers } = this;
    const { store, polls } = journal;
    await rememberKeepUnconsumed(journal, this.#scheduler, this.#keepUnconsumed);
    // Not left to the background: a snapshot would keep the low count, and firing would lower it further.
    if (journal.state.timers.isIncomplete && !store.writeRefusal) await this.losses.writeOff();
    await timers.allowRewind();
    this.quota.warnIfCrowding();
    return { ...keeperOf(this), onHighWater: () => polls.announce(store.log.highWater) };
  }
}
