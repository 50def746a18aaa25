import { PROPERTY, type Properties } from "../api/record/properties.ts";
import { MIB } from "../runtime/units.ts";
import { encodeControl } from "../store/format/control.ts";
import { Draft } from "../store/format/encoder.ts";
import type { StoredRecord } from "../store/format/record.ts";
import { CONTROL_TOPIC, isControlTopic } from "../store/format/topics.ts";
import { endingTerm } from "../store/lookup/terms.ts";
import type { MessageStore } from "../store/message-store.ts";
import type { ConsumeQueue } from "../store/queues/consume-queue.ts";
import { destinationOf } from "./deferred/parked.ts";
import { positionOf } from "./groups/events.ts";
import { keptPositionOf } from "./groups/groups.ts";
import { WorkMeter } from "./groups/work-meter.ts";
import { JobWatch } from "./jobs/job-watch.ts";
import type { LongPolls } from "./reading/long-polls.ts";
import type { BrokerEvent, BrokerState } from "./state.ts";
import { NO_POLICY, type Rules, rulesOf, type StorePolicy } from "./topics/policy.ts";
import type { Topic } from "./topics/topics.ts";

const WRITES_AT_ONCE = 256;
/** The most that one position takes in a group's event. An error text beside it is counted apart. */
const BYTES_PER_POSITION = 20;

/** One record to append: a message, a parked message, or an event. */
export interface Entry {
  readonly queue: ConsumeQueue;
  readonly draft: Draft;
  readonly event?: BrokerEvent;
}

/** How a delayed or prepared message ended, when not by falling due. */
export type Outcome = "cancelled" | "promoted" | "committed" | "rolled back" | "timed out";

/** What the broker's parts share. They read the store and the state, and change the state only through the journal. */
export interface Core {
  readonly store: MessageStore;
  readonly state: BrokerState;
  readonly polls: LongPolls;
  readonly journal: Journal;
  /** Whether a send or a new group makes its topic, if that is missing. */
  readonly autoCreatesTopics: boolean;
}

/** The one way that the broker's state changes: a record is appended and applied in the same step. */
export class Journal {
  readonly #store: MessageStore;
  readonly #state: BrokerState;
  readonly #polls: LongPolls;
  readonly #storePolicy: StorePolicy;
  /** Counters for the status. They start at 0 in each process, as a replay does not raise them. */
  readonly totals = { sent: 0, sentBytes: 0, delivered: 0, acknowledged: 0 };
  readonly firings = { fired: 0, missed: 0 };
  readonly jobWatch = new JobWatch();
  readonly meter = new WorkMeter();

  constructor(
    store: MessageStore,
    state: BrokerState,
    polls: LongPolls,
    { keepUnconsumed = false, whenFull = "refuse" }: Partial<StorePolicy> = {},
  ) {
    this.#store = store;
    this.#state = state;
    this.#polls = polls;
    this.#storePolicy = { retentionMs: store.retentionMs, keepUnconsumed, whenFull };
  }

  /** How much the broker gathers into one append of its own. */
  get batchBytes(): number {
    return Math.min(MIB, Math.floor(this.#store.log.largestAppendBytes / 4));
  }

  /** How many messages one event may name. */
  get positionsPerEvent(): number {
    return Math.floor(this.batchBytes / BYTES_PER_POSITION);
  }

  /** Whether the store is full, and is dropping unexpired messages for room. */
  get isDropping(): boolean {
    return this.#storePolicy.whenFull === "drop-oldest" && this.#store.sendRefusal?.code === "store_full";
  }

  /** A control write: see `Writer.write`. */
  write<T>(operation: () => T): Promise<T> {
    return this.#store.write("control", operation);
  }

  /**
   * A write that can make a group want old messages. A store with no archive could not keep a segment that the
   * groups have already let go, so this waits until none is being deleted.
   * `prepare` runs before each try, and its result is given to `operation`.
   */
  async writeRewinding<T, Prepared = undefined>(
    operation: (prepared: Prepared) => T,
    prepare?: () => Promise<Prepared>,
  ): Promise<T> {
    for (;;) {
      const prepared = (prepare && (await prepare())) as Prepared;
      const written = await this.write(() =>
        this.#storePolicy.keepUnconsumed && this.#store.deletion
          ? undefined
          : { result: operation(prepared) },
      );
      if (written) return written.result;
      await this.#store.deletion;
    }
  }

  /** Prepares and writes an operation for each item. They share flushes, and only so many are in memory. */
  async writeEach<T>(items: readonly T[], prepare: (item: T) => Promise<() => void>): Promise<void> {
    for (let done = 0; done < items.length; ) {
      const writes: Promise<void>[] = [];
      const from = this.#store.log.end;
      try {
        while (
          done < items.length &&
          writes.length < WRITES_AT_ONCE &&
          this.#store.log.end - from < 8 * MIB
        ) {
          const write = this.write(await prepare(items[done++] as T));
          // Its failure is reported below, and must not count as unhandled until then.
          write.catch(() => {});
          writes.push(write);
        }
      } finally {
        await Promise.all(writes);
      }
    }
  }

  entryOf(event: BrokerEvent, properties?: Properties): Entry {
    return {
      queue: this.#store.queues.of(CONTROL_TOPIC.broker, 0),
      draft: new Draft(encodeControl(event, this.#store.format.version), properties),
      event,
    };
  }

  /** The event that must go before messages, if their topic is only proposed, or has not had their priorities. */
  entriesForSending(topic: Topic, used: readonly number[]): Entry[] {
    const added = used.filter((priority) => !topic.hasPriority(priority));
    if (added.length === 0 && this.#state.topics.find(topic.name)) return [];
    const priorities = added.length > 0 ? [...new Set([...topic.priorities, ...added])].sort() : undefined;
    return [this.entryOf({ type: "topic", name: topic.name, queues: topic.queueCount, priorities })];
  }

  /** An event that ends a deferred message, with the properties by which `outcomeOf` finds it. */
  ending(event: BrokerEvent, id: string, outcome: Outcome): Entry {
    return this.entryOf(event, new Map(Object.entries({ [PROPERTY.ends]: id, [PROPERTY.outcome]: outcome })));
  }

  async outcomeOf(id: string): Promise<Outcome | undefined> {
    const { finder, log } = this.#store;
    for await (const { properties } of finder.byTerm(
      endingTerm(id),
      { from: log.start },
      CONTROL_TOPIC.broker,
    )) {
      if (properties.get(PROPERTY.ends) === id) return properties.get(PROPERTY.outcome) as Outcome;
    }
    return undefined;
  }

  /** The topic that a record's message belongs to, unless that has been deleted or purged since. */
  topicOf(record: StoredRecord): Topic | undefined {
    const { topic: own, queueId, queueOffset, logOffset } = record;
    const isParked = isControlTopic(own);
    const topic = this.#state.topics.find(isParked ? destinationOf(record.properties).topic : own);
    if (!topic || (!isParked && queueOffset >= this.#store.queues.of(own, queueId).minOffset)) return topic;
    return logOffset >= Math.max(topic.madeAtOffset, topic.purgedAtOffset) ? topic : undefined;
  }

  /** Whether some group holds this record, as a retry or a dead letter. */
  isHeld(record: StoredRecord): boolean {
    const { topic, queueId, queueOffset, logOffset } = record;
    const position =
      topic === CONTROL_TOPIC.kept
        ? keptPositionOf(record.properties).position
        : positionOf(queueId, queueOffset);
    const groups = this.#state.groups.ofTopic(this.topicOf(record)?.name ?? "");
    return groups.some(({ pending, dead }) =>
      [pending, dead].some((messages) => messages.get(position)?.copy?.[0] === logOffset),
    );
  }

  rulesOf(topic: string): Rules {
    return rulesOf(this.#state.topics.find(topic)?.policy ?? NO_POLICY, this.#storePolicy);
  }

  record(event: BrokerEvent): void {
    this.append([this.entryOf(event)]);
  }

  /** Within a write: appends the entries, all or nothing. */
  append(entries: readonly Entry[]): void {
    if (entries.length === 0) return;
    const store = this.#store;
    const state = this.#state;
    store.appendBatch(
      entries.map((entry) => entry.queue),
      entries.map((entry) => entry.draft),
    );
    let announced: string | undefined;
    for (const { queue, draft, event } of entries) {
      if (!this.jobWatch.isIdle) this.jobWatch.note(event, draft.properties);
      if (event) state.applyEvent(event, draft.logOffset);
      else if (queue.topic === announced || queue.topic === CONTROL_TOPIC.report) continue;
      else if (isControlTopic(queue.topic)) {
        const { logOffset, bodyBytes, givenId = store.idAt(logOffset) } = draft;
        const properties = draft.properties as Properties;
        state.applyParked(queue.topic, {
          id: givenId,
          properties,
          logOffset,
          bodyBytes,
          storedAt: store.log.storedAt,
        });
      } else {
        announced = queue.topic;
        this.#polls.noteWritten(state.topics.get(announced), store.log.end);
      }
    }
  }
}
