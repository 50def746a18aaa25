import type { Keelmq } from "../api/types.ts";
import type { Scheduler } from "../runtime/scheduler.ts";
import type { MessageStore } from "../store/message-store.ts";
import type { StoreUser } from "../store/store.ts";
import { DeferredQuota } from "./deferred/quota.ts";
import { ScheduleAdmin } from "./deferred/schedule-admin.ts";
import { Schedules } from "./deferred/schedules.ts";
import { Timers } from "./deferred/timers.ts";
import { Transactions } from "./deferred/transactions.ts";
import { GroupAdmin } from "./groups/admin.ts";
import { DeadLetterLog, type OnDeath } from "./groups/dead-letter-log.ts";
import { DeadLetters } from "./groups/dead-letters.ts";
import { Deadlines } from "./groups/deadlines.ts";
import { GroupExpiry } from "./groups/expiry.ts";
import { Forwarder } from "./groups/forwarder.ts";
import { Receiver } from "./groups/receiver.ts";
import { Roster } from "./groups/roster.ts";
import { Settler } from "./groups/settler.ts";
import type { JobParts } from "./jobs/job-finder.ts";
import { type Core, Journal } from "./journal.ts";
import { rememberKeepUnconsumed } from "./keep-unconsumed.ts";
import { Losses } from "./losses.ts";
import { LongPolls } from "./reading/long-polls.ts";
import { Lookups } from "./reading/lookups.ts";
import { QueueReader } from "./reading/queue-reader.ts";
import { Eraser } from "./retention/eraser.ts";
import { Expirer } from "./retention/expirer.ts";
import { BrokerKeeper } from "./retention/keeper.ts";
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
  readonly forwarder: Forwarder;
  readonly deadLetters: DeadLetters;
  readonly roster: Roster;
  readonly jobs: JobParts;
  readonly schedules: ScheduleAdmin;
  readonly expirer: Expirer;
  readonly eraser: Eraser;
  readonly #keeper: BrokerKeeper;
  readonly #scheduler: Scheduler;
  readonly #keepUnconsumed: boolean;

  constructor(
    store: MessageStore,
    state: BrokerState,
    settings: BrokerSettings,
    scheduler: Scheduler,
    stopping: AbortSignal,
    sendEach: Keelmq["sendEach"] = (topic, messages, options) =>
      this.sender.sendMany(topic, messages, false, options),
  ) {
    const keepUnconsumed = settings.keepUnconsumed ?? state.keepUnconsumed;
    const polls = new LongPolls(scheduler, store.clock);
    const autoCreatesTopics = settings.autoCreateTopics;
    const journal = new Journal(store, state, polls, { keepUnconsumed, whenFull: settings.whenFull });
    const core: Core = { store, state, polls, autoCreatesTopics, journal };
    this.#scheduler = scheduler;
    this.#keepUnconsumed = keepUnconsumed;
    this.store = store;
    this.state = state;
    this.polls = polls;
    this.journal = journal;
    this.autoCreatesTopics = autoCreatesTopics;
    this.quota = new DeferredQuota(core, settings.maxHeld);
    this.expiry = new GroupExpiry(core, scheduler);
    const expirer = new Expirer({ ...core, quota: this.quota, expiry: this.expiry }, scheduler, settings);
    this.expirer = expirer;
    const makeRoom = (topic: string): Promise<void> => expirer.makeRoom(topic);
    this.losses = new Losses(core, this.expiry, scheduler, stopping);
    this.timers = new Timers(core, scheduler, this.quota, this.losses);
    this.transactions = new Transactions(core, scheduler, settings.transactionTimeout, this.losses, makeRoom);
    const deadLetterLog = new DeadLetterLog(store.clock, stopping);
    const forwarder = new Forwarder({ ...core, sendEach, deadLetterLog, stopping }, scheduler);
    const onDeath: OnDeath = (group, error) => {
      deadLetterLog.note(group.id, error);
      forwarder.wake(group);
    };
    this.deadLetterLog = deadLetterLog;
    this.forwarder = forwarder;
    this.deadlines = new Deadlines(core, onDeath, scheduler, stopping);
    const { quota, expiry, timers, transactions, deadlines, losses } = this;
    const retaining = { ...core, quota, expiry, expirer, timers, losses };
    this.#keeper = new BrokerKeeper(retaining, settings.dedupWindow);
    this.eraser = new Eraser(retaining);
    this.topics = new TopicAdmin(core, timers, losses);
    this.sender = new Sender({ ...core, timers, transactions, quota, expirer }, settings.dedupWindow);
    this.reader = new QueueReader(store, state.topics, polls, stopping);
    this.lookups = new Lookups(core, timers);
    this.groups = new GroupAdmin(core, deadlines, forwarder);
    this.roster = new Roster(store.clock);
    this.settler = new Settler(core, deadlines, onDeath, this.roster);
    const { groups: admin, settler, roster } = this;
    this.receiver = new Receiver(
      { ...core, admin, deadlines, expiry, forwarder, settler, roster, stopping },
      scheduler,
    );
    this.deadLetters = new DeadLetters(core, admin, deadlines);
    this.jobs = { ...core, admin, deadlines, timers, stopping };
    this.schedules = new ScheduleAdmin(core, new Schedules(core, scheduler, makeRoom, stopping));
  }

  /** Puts the state in order and gives what the store must be started with, so that its cleaner knows what to keep. */
  async prepare(): Promise<StoreUser> {
    const { store, state, polls } = this;
    await rememberKeepUnconsumed(this, this.#scheduler, this.#keepUnconsumed);
    // Not left to the background: a snapshot would keep the low count, and firing would lower it further.
    if (state.timers.isIncomplete && !store.writeRefusal) await this.losses.writeOff();
    await this.timers.allowRewind();
    this.quota.warnIfCrowding();
    const keeper = this.#keeper;
    return {
      beforeTrim: (start, expired) => keeper.beforeTrim(start, expired),
      afterTrim: () => this.expiry.countAllExpired(),
      archiving: keeper,
      onHighWater: () => polls.announce(store.log.highWater),
    };
  }
}
