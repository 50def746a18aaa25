import { markBuiltIn } from "../api/built-in.ts";
import { eventsOf } from "../api/events.ts";
import { JobHandle } from "../api/handle/job-handle.ts";
import type * as api from "../api/types.ts";
import { Workers } from "../api/workers.ts";
import { type Clock, systemClock } from "../runtime/clock.ts";
import { type BrokerError, stopping } from "../runtime/errors.ts";
import { Scheduler } from "../runtime/scheduler.ts";
import { type LogSource, StoreLogSource } from "../store/backup/source.ts";
import type { Disk } from "../store/disk/disk.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import type { MigratingStore } from "../store/message-store.ts";
import { type Importer, Store, type StoreReplication } from "../store/store.ts";
import { clusterOfOne, refuseAlone } from "./alone.ts";
import { type CapableBroker, type GroupGauges, noSuchShard, type OwnShare } from "./capabilities.ts";
import type { Counters } from "./counters.ts";
import type { GroupName } from "./groups/events.ts";
import { Work } from "./groups/work-meter.ts";
import { promoteJob, removeJob } from "./jobs/job-actions.ts";
import { findJob } from "./jobs/job-finder.ts";
import { listJobs } from "./jobs/job-lists.ts";
import { OpenCalls } from "./open-calls.ts";
import { limitFound } from "./reading/page-limit.ts";
import type { RawPage } from "./reading/raw-page.ts";
import type { FrameResults, SentFrame } from "./sending/sent-frame.ts";
import { Services } from "./services.ts";
import { type BrokerSettings, storeOptionsOf } from "./settings.ts";
import { BrokerState } from "./state.ts";
import { healthOf, statusOf } from "./status.ts";

/** What a broker is handed. A cluster adds `copies` and `sendEach`, and a test replaces the rest. */
export interface Dependencies {
  /** Takes the state of RocketMQ's store over, if RocketMQ had it last. */
  readonly importerFor: (state: BrokerState, settings: BrokerSettings) => Importer;
  readonly copies?: StoreReplication;
  /** Sends dead letters on to their topic, wherever that is. */
  readonly sendEach?: api.Keelmq["sendEach"];
  readonly disk?: Disk;
  readonly clock?: Clock;
  readonly queueFileBytes?: number;
}

/** `Broker.open`, with the importer supplied. */
export type BrokerOpener = (
  directory: string,
  settings: BrokerSettings,
  dependencies?: Omit<Dependencies, "importerFor">,
) => Promise<Broker>;

/** Owns the parts: starts them in order, stops them in reverse, and hands each call to the one that serves it. */
export class Broker implements CapableBroker {
  readonly store: MigratingStore;
  readonly services: Services;
  readonly #scheduler: Scheduler;
  readonly #workers: Workers;
  readonly #startedAt: number;
  readonly #stopping = new AbortController();
  readonly #calls = new OpenCalls();
  readonly #ended = Promise.withResolvers<void>();
  #parts = new AsyncDisposableStack();
  #closing: Promise<void> | undefined;
  #refusesCalls = false;

  static {
    const { read, sendBatch, sendEach } = Broker.prototype;
    markBuiltIn(read, sendBatch, sendEach);
  }

  private constructor(
    store: MigratingStore,
    state: BrokerState,
    settings: BrokerSettings,
    scheduler: Scheduler,
    sendEach: Dependencies["sendEach"],
  ) {
    const { clock } = store;
    this.store = store;
    this.services = new Services(store, state, settings, scheduler, this.#stopping.signal, sendEach);
    this.#scheduler = scheduler;
    this.#workers = new Workers(this, clock);
    this.#startedAt = clock.now();
  }

  static async open(
    directory: string,
    settings: BrokerSettings,
    dependencies: Dependencies,
  ): Promise<Broker> {
    const { disk = realDisk, clock = systemClock, queueFileBytes, copies, importerFor } = dependencies;
    await using parts = new AsyncDisposableStack();
    const state = new BrokerState();
    const store = parts.use(
      await Store.build(
        directory,
        {
          ...storeOptionsOf(settings),
          queueFileBytes,
          copies,
          disk,
          clock,
          importer: importerFor(state, settings),
        },
        state,
      ),
    );
    const scheduler = new Scheduler(clock);
    parts.defer(() => scheduler.shutdown());
    const broker = new Broker(store, state, settings, scheduler, dependencies.sendEach);
    parts.defer(() => broker.#endCalls());
    store.start(await broker.services.prepare());
    scheduler.start();
    broker.#parts = parts.move();
    return broker;
  }

  get autoCreatesTopics(): boolean {
    return this.services.autoCreatesTopics;
  }

  get isOpen(): boolean {
    return !this.#closing;
  }

  /** Resolves once the broker has been closed, and has let go of its directory. */
  get closed(): Promise<void> {
    return this.#ended.promise;
  }

  send(topic: string, body: api.Body, options?: api.SendOptions): Promise<api.Sent> {
    return this.#refusesCalls ? Promise.reject(stopping()) : this.services.sender.send(topic, body, options);
  }

  consume(
    topic: string,
    group: string,
    handler: api.ConsumeHandler,
    options?: api.ConsumeOptions,
  ): api.Worker {
    return this.#workers.start(topic, group, handler, options);
  }

  jobs<Input = unknown, Result = unknown, Output = Input>(
    name: string,
    options?: api.JobsOptions<Input, Output>,
  ): api.Jobs<Input, Result, Output> {
    return new JobHandle(this, this.#workers, name, options);
  }

  sendBatch(
    topic: string,
    messages: readonly api.BatchMessage[],
    options?: api.BatchOptions,
  ): Promise<api.Sent[]> {
    return this.#call(({ sender }) => sender.sendMany(topic, messages, true, options) as Promise<api.Sent[]>);
  }

  sendEach(
    topic: string,
    messages: readonly api.BatchMessage[],
    options?: api.BatchOptions,
  ): Promise<(api.Sent | BrokerError)[]> {
    return this.#call(({ sender }) => sender.sendMany(topic, messages, false, options));
  }

  sendFrame(
    topic: string,
    frame: SentFrame,
    atomic: boolean,
    options: api.BatchOptions,
  ): Promise<FrameResults> {
    return this.#call(({ sender }) => sender.sendFrame(topic, frame, atomic, options));
  }

  read(topic: string, options?: api.ReadOptions): Promise<api.Page> {
    return this.#call(({ reader }) => reader.read(topic, options));
  }

  readRaw(topic: string, options: api.ReadOptions): Promise<RawPage | api.Page> {
    return this.#call(({ reader }) => reader.readRaw(topic, options));
  }

  events(topic: string, options?: api.EventOptions): AsyncIterable<api.TopicEvent> {
    return eventsOf(this, topic, options);
  }

  get(id: string): Promise<api.Message> {
    return this.#call(({ lookups }) => lookups.get(id));
  }

  find(topic: string, options?: api.FindOptions): Promise<api.Found> {
    return this.#call(async ({ lookups }) =>
      limitFound(await lookups.find(topic, options), this.store.epochs),
    );
  }

  delayed(topic: string, options?: api.DelayedOptions): Promise<api.Found> {
    return this.#call(({ timers }) => timers.list(topic, options));
  }

  cancel(id: string): Promise<void> {
    return this.#call(({ timers }) => timers.cancel(id));
  }

  commit(id: string): Promise<api.Sent> {
    return this.#call(({ transactions }) => transactions.commit(id));
  }

  rollback(id: string): Promise<void> {
    return this.#call(({ transactions }) => transactions.rollback(id));
  }

  transactions(): Promise<api.Transaction[]> {
    return this.#call(({ transactions }) => transactions.list());
  }

  topics(options: api.ListOptions = {}): Promise<api.TopicInfo[]> {
    return this.#call(({ topics }) => topics.list(options));
  }

  topic(name: string): Promise<api.TopicInfo> {
    return this.#call(({ state, topics }) => topics.info(state.topics.get(name)));
  }

  putTopic(name: string, options?: api.TopicOptions): Promise<api.TopicInfo> {
    return this.#call(({ topics }) => topics.put(name, options));
  }

  purge(topic: string, options?: api.PurgeOptions): Promise<{ purged: number }> {
    return this.#call(async ({ topics }) => ({ purged: await topics.purge(topic, options) }));
  }

  erase(topic: string, selection: api.EraseSelection): Promise<{ erased: number }> {
    return this.#call(async ({ eraser }) => ({
      erased: await eraser.erase(topic, selection, this.#stopping.signal),
    }));
  }

  deleteTopic(name: string): Promise<void> {
    return this.#call(({ topics }) => topics.delete(name));
  }

  putGroup(topic: string, group: string, options: api.GroupOptions = {}): Promise<api.GroupInfo> {
    return this.#call(({ groups }) =>
      groups.put({ topic, group }, options).then(() => groups.info({ topic, group })),
    );
  }

  group(topic: string, group: string): Promise<api.GroupInfo> {
    return this.#call(({ groups }) => groups.info({ topic, group }));
  }

  groups(topic?: string, options: api.ListOptions = {}): Promise<api.GroupInfo[]> {
    return this.#call(({ groups }) => groups.list(topic, options));
  }

  deleteGroup(topic: string, group: string): Promise<void> {
    return this.#call(({ groups }) => groups.switch({ topic, group }, "group-deleted"));
  }

  receive(topic: string, group: string, options?: api.ReceiveOptions): Promise<{ messages: api.Delivery[] }> {
    return this.#call(({ receiver }) => receiver.receive({ topic, group }, options));
  }

  settle(topic: string, group: string, settlement: api.Settlement): Promise<api.Settled> {
    return this.#call(({ settler }) => settler.settle({ topic, group }, settlement));
  }

  dead(topic: string, group: string, options?: api.DeadOptions): Promise<api.DeadLetters> {
    return this.#call(({ deadLetters }) => deadLetters.list({ topic, group }, options));
  }

  redrive(topic: string, group: string, selection?: api.DeadSelection): Promise<{ redriven: number }> {
    return this.#call(async ({ deadLetters }) => ({
      redriven: await deadLetters.end({ topic, group }, "redrive", selection),
    }));
  }

  discard(topic: string, group: string, selection?: api.DeadSelection): Promise<{ discarded: number }> {
    return this.#call(async ({ deadLetters }) => ({
      discarded: await deadLetters.end({ topic, group }, "discard", selection),
    }));
  }

  seek(topic: string, group: string, options: api.SeekOptions): Promise<api.Sought> {
    return this.#call(({ groups }) => groups.seek({ topic, group }, options));
  }

  pause(topic: string, group: string): Promise<api.GroupInfo> {
    return this.#call(({ groups }) =>
      groups.switch({ topic, group }, "pause").then(() => groups.info({ topic, group })),
    );
  }

  resume(topic: string, group: string): Promise<api.GroupInfo> {
    return this.#call(({ groups }) =>
      groups.switch({ topic, group }, "resume").then(() => groups.info({ topic, group })),
    );
  }

  job(topic: string, group: string, id: string, options?: api.JobOptions): Promise<api.JobInfo> {
    return this.#call(({ jobs }) => findJob(jobs, { topic, group }, id, options));
  }

  listJobs(topic: string, group: string, options: api.JobListOptions): Promise<api.JobList> {
    return this.#call(({ jobs }) => listJobs(jobs, { topic, group }, options));
  }

  promote(topic: string, group: string, id: string): Promise<api.JobInfo> {
    return this.#call(({ jobs }) => promoteJob(jobs, { topic, group }, id));
  }

  removeJob(topic: string, group: string, id: string): Promise<void> {
    return this.#call(({ jobs }) => removeJob(jobs, { topic, group }, id));
  }

  workers(topic: string, group: string): Promise<api.WorkerInfo[]> {
    return this.#call(({ groups, deadlines, roster }) => {
      deadlines.catchUp();
      return roster.list(groups.get({ topic, group }), this.#startedAt);
    });
  }

  putSchedule(topic: string, name: string, options: api.ScheduleOptions): Promise<api.ScheduleInfo> {
    return this.#call(({ schedules }) => schedules.put({ topic, name }, options));
  }

  schedule(topic: string, name: string): Promise<api.ScheduleInfo> {
    return this.#call(({ schedules }) => schedules.get({ topic, name }));
  }

  schedules(options: api.ListOptions = {}): Promise<api.ScheduleInfo[]> {
    return this.#call(({ schedules }) => schedules.list(options));
  }

  deleteSchedule(topic: string, name: string): Promise<void> {
    return this.#call(({ schedules }) => schedules.delete({ topic, name }));
  }

  clean(): Promise<api.Cleaned> {
    return this.#call(() => this.store.clean(this.#stopping.signal));
  }

  status(): Promise<api.Status> {
    return this.#call((services) => statusOf(services, this.#startedAt, this.#scheduler.status()));
  }

  health(): Promise<api.Health> {
    return this.#call(() => healthOf(this.store));
  }

  cluster(): Promise<api.ClusterInfo> {
    return this.#call(() => clusterOfOne(this.store.epoch));
  }

  async clusterGroups(): Promise<api.ClusterGroup[]> {
    return (await this.groups()).map(({ topic, name }) => ({ topic, name, shard: 0 }));
  }

  readonly reassign = refuseAlone;
  readonly drain = refuseAlone;
  readonly electPreferred = refuseAlone;
  readonly configure = refuseAlone;
  readonly forceLeader = refuseAlone;

  get ownShare(): OwnShare {
    return this;
  }

  get counters(): Counters {
    const { totals, meter, firings } = this.services.journal;
    const { tasks, flushTimes } = this.store;
    return { totals, tasks: [...tasks, ...this.#scheduler.status()], work: meter.total, flushTimes, firings };
  }

  workOf(name: GroupName): Work {
    const { state, journal } = this.services;
    const group = state.groups.find(name);
    return (group && journal.meter.of(group)) ?? new Work();
  }

  get scheduleCount(): number {
    return this.services.state.schedules.size;
  }

  gaugesOf(name: GroupName): GroupGauges | undefined {
    const { state, roster } = this.services;
    const group = state.groups.find(name);
    return group && { workers: roster.list(group, this.#startedAt).length, isAtLimit: group.room <= 0 };
  }

  /** The store stays open until `use` has ended. */
  withLog<T>(use: (log: LogSource) => Promise<T>, shard?: number): Promise<T> {
    if (shard) return Promise.reject(noSuchShard(shard, 1));
    return this.#call(() => use(new StoreLogSource(this.store)));
  }

  async withId<T>(id: string, use: (topics: string[], holder: api.Keelmq) => Promise<T>): Promise<T> {
    return use(await this.#call(({ lookups }) => lookups.topicsOfId(id)), this);
  }

  /** The log offset at which a topic was made, or undefined if there is no such topic. */
  topicMadeAt(name: string): number | undefined {
    return this.services.state.topics.find(name)?.madeAtOffset;
  }

  /** From memory alone, unlike `groups`. */
  groupNames(): GroupName[] {
    return Array.from(this.services.state.groups, ({ id }) => id);
  }

  /** Stops the broker's own tasks for good, and lends out its parts. For a broker that has no users. */
  takeApart<T>(use: (services: Services) => Promise<T>): Promise<T> {
    return this.#call((services) => this.#scheduler.shutdown().then(() => use(services)));
  }

  /** Gives the broker something to stop when it closes, such as a server. It is stopped before the store. */
  own<Part extends AsyncDisposable>(part: Part): Part {
    return this.#parts.use(part);
  }

  close(): Promise<void> {
    // Workers stop first, since the handlers that they are running may still call the broker.
    this.#refusesCalls ||= this.#workers.size === 0;
    this.#closing ??= this.#workers
      .stopAll()
      .then(() => this.#parts.disposeAsync())
      .finally(this.#ended.resolve);
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** The store stays open until every call that started before `close` has ended. */
  #call<T>(work: (services: Services) => T | Promise<T>): Promise<T> {
    return this.#calls.run(() => {
      if (this.#refusesCalls) throw stopping();
      return work(this.services);
    });
  }

  async #endCalls(): Promise<void> {
    this.#refusesCalls = true;
    this.#stopping.abort(stopping());
    this.services.polls.wakeAll();
    await Promise.allSettled([this.#calls.ended(), this.services.sender.drain()]);
  }
}
