import type { Totals } from "../../api/types.ts";
import type { Broker } from "../../broker/broker.ts";
import type { GroupName } from "../../broker/groups/events.ts";
import { OpenCalls } from "../../broker/open-calls.ts";
import type { Topics } from "../../broker/topics/topics.ts";
import { stopping } from "../../runtime/errors.ts";
import { Scheduler } from "../../runtime/scheduler.ts";
import { CheckBack, type Producers } from "./check-back.ts";
import { Intake } from "./intake.ts";
import { QueueLocks } from "./locks.ts";
import { Offsets } from "./offsets.ts";
import { Puller } from "./puller.ts";
import { Records } from "./records.ts";
import { Retries } from "./retries.ts";

export interface ShardAdapterOptions {
  readonly delayLevelsMs: readonly number[];
  readonly producers: Producers;
  /** A group has been moved by other means than its consumers' own. */
  readonly onSeek: (name: GroupName) => void;
}

/** What RocketMQ's clients need of one broker. It is closed with that broker, before the store. */
export class ShardAdapter implements AsyncDisposable {
  readonly broker: Broker;
  readonly topics: Topics;
  /** Live, and counted over every protocol. */
  readonly totals: Totals;
  readonly intake: Intake;
  readonly offsets: Offsets;
  readonly retries: Retries;
  readonly puller: Puller;
  readonly records: Records;
  readonly checkBack: CheckBack;
  readonly locks: QueueLocks;
  readonly #scheduler: Scheduler;
  readonly #stopping = new AbortController();
  readonly #calls = new OpenCalls();
  #closing: Promise<void> | undefined;

  constructor(broker: Broker, { delayLevelsMs, producers, onSeek }: ShardAdapterOptions) {
    const { services, store } = broker;
    const scheduler = new Scheduler(store.clock);
    scheduler.start();
    this.#scheduler = scheduler;
    this.broker = broker;
    this.topics = services.state.topics;
    this.totals = services.journal.totals;
    this.records = new Records(services);
    this.intake = new Intake(services, delayLevelsMs);
    this.offsets = new Offsets(services, scheduler, onSeek);
    this.retries = new Retries(services, this.intake, this.records, scheduler);
    this.puller = new Puller(services, this.offsets, this.#stopping.signal);
    this.checkBack = new CheckBack(services, this.records, producers, scheduler);
    this.locks = new QueueLocks(store.clock, scheduler);
    broker.own(this);
  }

  /** The store stays open until every call that started before the close has ended. */
  call<T>(work: (adapter: ShardAdapter) => T | Promise<T>): Promise<T> {
    return this.#calls.run(() => {
      this.#stopping.signal.throwIfAborted();
      return work(this);
    });
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    this.#stopping.abort(stopping());
    this.broker.services.polls.wakeAll();
    await this.#calls.ended();
    // The task has logged a failure. Offsets that are lost only make messages repeat.
    await this.offsets.save().catch(() => {});
    await this.#scheduler.shutdown();
  }
}
