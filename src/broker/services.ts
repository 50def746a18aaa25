import type { Scheduler } from "../runtime/scheduler.ts";
import type { Store } from "../store/store.ts";
import { GroupAdmin } from "./groups/admin.ts";
import { DeadLetters } from "./groups/dead-letters.ts";
import { Deadlines } from "./groups/deadlines.ts";
import { GroupExpiry } from "./groups/expiry.ts";
import { Receiver } from "./groups/receiver.ts";
import { Settler } from "./groups/settler.ts";
import { HeldQuota } from "./held/quota.ts";
import { Timers } from "./held/timers.ts";
import { Transactions } from "./held/transactions.ts";
import { Journal } from "./journal.ts";
import { LongPolls } from "./long-polls.ts";
import { Lookups } from "./lookups.ts";
import { QueueReader } from "./queue-reader.ts";
import { Sender } from "./sending/sender.ts";
import type { BrokerSettings } from "./settings.ts";
import type { BrokerState } from "./state.ts";
import { TopicAdmin } from "./topic-admin.ts";

/** The parts that serve a broker's calls, wired to one another and to the store. */
export class Services {
  readonly journal: Journal;
  readonly topics: TopicAdmin;
  readonly sender: Sender;
  readonly reader: QueueReader;
  readonly lookups: Lookups;
  readonly quota: HeldQuota;
  readonly timers: Timers;
  readonly transactions: Transactions;
  readonly groups: GroupAdmin;
  readonly deadlines: Deadlines;
  readonly expiry: GroupExpiry;
  readonly receiver: Receiver;
  readonly settler: Settler;
  readonly deadLetters: DeadLetters;

  constructor(
    store: Store,
    state: BrokerState,
    settings: BrokerSettings,
    scheduler: Scheduler,
    stopping: AbortSignal,
  ) {
    const polls = new LongPolls(scheduler, store.settings.clock);
    const journal = new Journal(store, state, polls);
    const quota = new HeldQuota(journal, settings.maxHeld);
    const timers = new Timers(journal, scheduler);
    const transactions = new Transactions(journal, scheduler, settings.transactionTimeout);
    const deadlines = new Deadlines(journal, scheduler);
    const expiry = new GroupExpiry(journal, quota, scheduler, settings.keepUnconsumed);
    this.journal = journal;
    this.quota = quota;
    this.timers = timers;
    this.transactions = transactions;
    this.deadlines = deadlines;
    this.expiry = expiry;
    this.topics = new TopicAdmin(journal);
    this.sender = new Sender({ journal, timers, transactions, quota }, settings.dedupWindow);
    this.reader = new QueueReader(store, state.topics, polls, stopping);
    this.lookups = new Lookups(journal, timers);
    this.groups = new GroupAdmin(journal, deadlines, settings.keepUnconsumed);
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

    store.onHighWater = () => polls.announce(store.log.highWater);
    store.cleaner.afterTrim = () => expiry.followAll();
    store.cleaner.beforeTrim = async (start) => {
      if (await expiry.holdsBack(start)) return false;
      // Timers are found through their queue, which shows only what has been acknowledged.
      await store.flusher.acknowledge(undefined);
      await timers.copyForward(start);
      await transactions.copyForward(start);
      // Asked again, as a group may have been made or moved meanwhile.
      return (await expiry.copyForward(start)) && !(await expiry.holdsBack(start));
    };
  }
}
