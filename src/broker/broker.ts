import { LIMITS } from "../client/limits.ts";
import type * as api from "../client/types.ts";
import { type Clock, systemClock } from "../runtime/clock.ts";
import { BrokerError, stopping } from "../runtime/errors.ts";
import { Scheduler } from "../runtime/scheduler.ts";
import { VERSION } from "../runtime/version.ts";
import type { Disk } from "../store/disk/disk.ts";
import { explainFailure } from "../store/disk/files.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import { controlDraft } from "../store/format/control.ts";
import { CONTROL_TOPIC } from "../store/format/topics.ts";
import { MappedFile } from "../store/mapped/mapped-file.ts";
import { Store } from "../store/store.ts";
import { checkInteger, checkOptions } from "./arguments.ts";
import { LongPolls } from "./long-polls.ts";
import { Lookups } from "./lookups.ts";
import { QueueReader } from "./queue-reader.ts";
import { type Handover, handOver, importerFor } from "./rocketmq/migration.ts";
import { limitFound, limitPage } from "./rocketmq/page-limit.ts";
import { Sender } from "./sender.ts";
import { type BrokerSettings, storeOptionsOf } from "./settings.ts";
import { type BrokerEvent, BrokerState } from "./state.ts";
import type { TopicEvent } from "./topics.ts";

const TOPIC_OPTIONS: ReadonlySet<string> = new Set(["queues"]);

/** What a test replaces. */
export interface Surroundings {
  readonly disk?: Disk;
  readonly clock?: Clock;
  readonly queueFileBytes?: number;
}

/** Owns the parts: starts them in order, stops them in reverse, and hands each call to the one that serves it. */
export class Broker implements api.Keelmq {
  readonly store: Store;
  readonly #state: BrokerState;
  readonly #scheduler: Scheduler;
  readonly #polls: LongPolls;
  readonly #sender: Sender;
  readonly #reader: QueueReader;
  readonly #lookups: Lookups;
  readonly #startedAt: number;
  readonly #stopping = new AbortController();
  readonly #calls = new Set<Promise<unknown>>();
  readonly #ended = Promise.withResolvers<void>();
  #parts = new AsyncDisposableStack();
  #closed: Promise<void> | undefined;

  private constructor(store: Store, state: BrokerState, scheduler: Scheduler) {
    const { clock } = store.settings;
    this.store = store;
    this.#state = state;
    this.#scheduler = scheduler;
    this.#startedAt = clock.now();
    this.#polls = new LongPolls(scheduler, clock);
    this.#sender = new Sender(store, state.topics, this.#polls);
    this.#reader = new QueueReader(store, state.topics, this.#polls, this.#stopping.signal);
    this.#lookups = new Lookups(store, state.topics);
    store.onHighWater = () => this.#polls.announce(store.log.highWater);
  }

  static async open(
    directory: string,
    settings: BrokerSettings,
    surroundings: Surroundings = {},
  ): Promise<Broker> {
    const { disk = realDisk, clock = systemClock, queueFileBytes } = surroundings;
    await using parts = new AsyncDisposableStack();
    const state = new BrokerState();
    const options = {
      ...storeOptionsOf(settings),
      queueFileBytes,
      disk,
      clock,
      importer: importerFor(state),
    };
    const store = parts.use(await Store.open(directory, options, state));
    const scheduler = new Scheduler(clock);
    scheduler.start();
    parts.defer(() => scheduler.shutdown());
    const broker = new Broker(store, state, scheduler);
    parts.defer(() => broker.#endCalls());
    broker.#parts = parts.move();
    return broker;
  }

  get isOpen(): boolean {
    return !this.#closed;
  }

  /** Resolves once the broker has been closed, and has let go of its directory. */
  get closed(): Promise<void> {
    return this.#ended.promise;
  }

  send(topic: string, body: api.Body, options?: api.SendOptions): Promise<api.Sent> {
    return this.#closed ? Promise.reject(stopping()) : this.#sender.send(topic, body, options);
  }

  sendBatch(topic: string, messages: readonly api.BatchMessage[]): Promise<api.Sent[]> {
    return this.#closed ? Promise.reject(stopping()) : this.#sender.sendBatch(topic, messages);
  }

  read(topic: string, options?: api.ReadOptions): Promise<api.Page> {
    return this.#call(() => this.#reader.read(topic, options).then(limitPage));
  }

  get(id: string): Promise<api.Message> {
    return this.#call(() => this.#lookups.get(id));
  }

  find(topic: string, options?: api.FindOptions): Promise<api.Found> {
    return this.#call(async () => limitFound(await this.#lookups.find(topic, options), this.store.epochs));
  }

  topics(): Promise<api.TopicInfo[]> {
    return this.#call(async () =>
      Array.from(this.#state.topics, (topic) => topic.info()).sort((a, b) => (a.name < b.name ? -1 : 1)),
    );
  }

  topic(name: string): Promise<api.TopicInfo> {
    return this.#call(async () => this.#state.topics.get(name).info());
  }

  putTopic(name: string, options: api.TopicOptions): Promise<api.TopicInfo> {
    return this.#call(async () => {
      checkOptions(options, TOPIC_OPTIONS);
      const event: TopicEvent = {
        type: "topic",
        name,
        queues: checkInteger("queues", options.queues, 1, LIMITS.queues),
      };
      return this.store.writer.write("send", () => this.#putTopic(event));
    });
  }

  deleteTopic(name: string): Promise<void> {
    return this.#call(async () => {
      await this.store.writer.write("control", () =>
        this.#record({ type: "topic-deleted", name: this.#state.topics.get(name).name }),
      );
      this.#polls.wake(name);
    });
  }

  clean(): Promise<api.Cleaned> {
    return this.#call(() => this.store.cleaner.clean(this.#stopping.signal));
  }

  status(): Promise<api.Status> {
    return this.#call(async () => {
      const { settings, log, checkpointer, space, cleaner, epoch } = this.store;
      await space.check();
      const { files } = log;
      return {
        version: VERSION,
        startedAt: this.#startedAt,
        epoch,
        flush: settings.flush,
        writeMode: settings.writeMode,
        ...this.#health(),
        positions: {
          start: log.start,
          written: log.end,
          committed: files.committedOffset,
          flushed: files.flushedOffset,
          highWater: log.highWater,
          dispatched: checkpointer.dispatched,
        },
        segments: { count: files.files.length, size: files.fileSize },
        mapped: MappedFile.mapped,
        disk: space.usage,
        retentionMs: cleaner.retentionMs,
        topics: this.#state.topics.size,
        tasks: [...this.store.tasks, ...this.#scheduler.status()],
      };
    });
  }

  health(): Promise<api.Health> {
    return this.#call(async () => this.#health());
  }

  /** Closes the broker, and leaves its directory ready for RocketMQ. For a broker that has no users. */
  async handOver(): Promise<Handover> {
    return await this.#call(() => handOver({ store: this.store, state: this.#state }));
  }

  close(): Promise<void> {
    this.#closed ??= this.#parts.disposeAsync().finally(this.#ended.resolve);
    return this.#closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #health(): api.Health {
    const { refusal } = this.store.writer;
    return refusal
      ? { writable: false, refusal: { code: refusal.code, detail: refusal.message } }
      : { writable: true };
  }

  #putTopic(event: TopicEvent): api.TopicInfo {
    const { topics } = this.#state;
    const topic = topics.find(event.name);
    if (!topic) topics.propose(event.name, event.queues);
    else if (topic.queueCount === event.queues) return topic.info();
    else if (topic.queueCount > event.queues) {
      throw new BrokerError("topic_conflict", {
        problem: `The topic ${topic.name} has ${topic.queueCount} queues, and fewer would hide messages`,
        remedy: "keep that many, or use a new topic",
      });
    }
    this.#record(event);
    return topics.get(event.name).info();
  }

  #record(event: BrokerEvent): void {
    const draft = controlDraft(event);
    this.store.append(this.store.queues.of(CONTROL_TOPIC.broker, 0), draft);
    this.#state.applyEvent(event, draft.logOffset);
  }

  /** The store stays open until every call that started before `close` has ended. */
  async #call<T>(work: () => Promise<T>): Promise<T> {
    if (this.#closed) throw stopping();
    const call = work();
    this.#calls.add(call);
    try {
      return await call;
    } catch (error) {
      throw explainFailure(error);
    } finally {
      this.#calls.delete(call);
    }
  }

  async #endCalls(): Promise<void> {
    this.#stopping.abort(stopping());
    this.#polls.wakeAll();
    await Promise.allSettled(this.#calls);
  }
}
