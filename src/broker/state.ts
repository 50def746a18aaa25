import type { Properties } from "../api/record/properties.ts";
import { decodeControl } from "../store/format/control.ts";
import type { StoredRecord } from "../store/format/record.ts";
import { CONTROL_TOPIC } from "../store/format/topics.ts";
import { unknownRecord } from "../store/format/version.ts";
import type { Queues } from "../store/queues/queues.ts";
import type { StateMachine } from "../store/recovery/replay.ts";
import { destinationOf, weightOf } from "./deferred/parked.ts";
import { type Schedule, type ScheduleEvent, ScheduleState } from "./deferred/schedule-state.ts";
import {
  type SavedTimers,
  TimerState,
  type TimersDroppedEvent,
  type TimersFiredEvent,
  type TopicTally,
} from "./deferred/timer-state.ts";
import {
  type OpenTransaction,
  type TransactionEndedEvent,
  TransactionState,
} from "./deferred/transaction-state.ts";
import type { ForgetEvent, GroupEvent } from "./groups/events.ts";
import { Groups } from "./groups/groups.ts";
import type { SavedGroup } from "./groups/saved-group.ts";
import { applyHiding, type HidingEvent } from "./retention/hiding.ts";
import {
  type TopicDeletedEvent,
  type TopicEvent,
  type TopicPurgedEvent,
  Topics,
  type TopicsState,
} from "./topics/topics.ts";

/** The store remembers the setting, so that a start which leaves it out expires nothing that it protects. */
interface KeepUnconsumedEvent {
  readonly type: "keep-unconsumed";
  readonly on: boolean;
}

export type BrokerEvent =
  | TopicEvent
  | TopicDeletedEvent
  | TopicPurgedEvent
  | HidingEvent
  | ForgetEvent
  | TimersFiredEvent
  | TimersDroppedEvent
  | TransactionEndedEvent
  | GroupEvent
  | ScheduleEvent
  | KeepUnconsumedEvent;

/** What the state needs to know of a message on a control topic. */
export interface Parked {
  readonly id: string;
  readonly properties: Properties;
  readonly logOffset: number;
  readonly storedAt: number;
  readonly bodyBytes: number;
}

interface Saved {
  readonly topics: TopicsState;
  readonly timers: SavedTimers;
  readonly delayed?: TopicTally[];
  readonly transactions: OpenTransaction[];
  readonly groups: SavedGroup[];
  readonly schedules?: Schedule[];
  readonly keepUnconsumed?: true;
}

/**
 * All that the broker remembers beside the messages. It changes only by records, each applied in the same
 * synchronous step that appends it, so replaying the log gives the same state.
 */
export class BrokerState implements StateMachine {
  topics!: Topics;
  timers!: TimerState;
  transactions!: TransactionState;
  groups!: Groups;
  schedules!: ScheduleState;
  keepUnconsumed = false;
  #queues!: Queues;

  restore(state: unknown, queues: Queues, isRebuild: boolean): void {
    const saved = state as Partial<Saved> | undefined;
    this.topics = new Topics(queues, saved?.topics);
    this.#queues = queues;
    this.timers = new TimerState(saved?.timers, saved?.delayed);
    this.timers.isIncomplete = isRebuild || (!saved && queues.firstLogOffset > 0);
    this.transactions = new TransactionState(saved?.transactions);
    this.groups = new Groups(saved?.groups);
    this.schedules = new ScheduleState(saved?.schedules);
    this.keepUnconsumed = saved?.keepUnconsumed ?? false;
  }

  apply(record: StoredRecord, topic: string): void {
    const { logOffset, body } = record;
    if (topic === CONTROL_TOPIC.broker)
      this.applyEvent(decodeControl<BrokerEvent>(body, logOffset), logOffset);
    else if (topic !== CONTROL_TOPIC.report) {
      const { id, properties, storedAt } = record;
      this.#restoreDestination(properties, logOffset);
      this.applyParked(topic, { id, properties, logOffset, storedAt, bodyBytes: body.length });
    }
  }

  /** A message is parked only for a queue that exists. So if that is unknown, a repair removed its `topic` event. */
  #restoreDestination(properties: Properties, logOffset: number): void {
    const { topic: name, queueId } = destinationOf(properties);
    // Unless a topic of its name was deleted, what the archive has parked for that name is this topic's too.
    if (queueId >= (this.topics.find(name)?.queueCount ?? 0))
      this.applyEvent(
        { type: "topic", name, queues: queueId + 1 },
        this.topics.wasDeleted(name) ? logOffset : 0,
      );
  }

  applyParked(topic: string, { id, properties, logOffset, storedAt, bodyBytes }: Parked): void {
    const weight = weightOf(bodyBytes, properties);
    if (topic === CONTROL_TOPIC.timer) this.timers.applyRecord(properties, logOffset, weight);
    else if (topic === CONTROL_TOPIC.prepared)
      this.transactions.applyRecord(id, properties, logOffset, storedAt, weight);
    else if (topic === CONTROL_TOPIC.kept) this.groups.applyCopy(properties, logOffset, weight);
    else throw unknownRecord(topic, logOffset);
  }

  applyEvent(event: BrokerEvent, logOffset: number): void {
    switch (event.type) {
      case "topic":
        this.groups.widen(this.topics.apply(event, logOffset));
        break;
      case "topic-deleted":
        this.topics.applyDeletion(event, logOffset);
        this.transactions.endTopic(event.name);
        this.timers.orphan(event.name);
        this.groups.deleteTopic(event.name);
        this.schedules.deleteTopic(event.name);
        break;
      case "topic-purged": {
        const topic = this.topics.find(event.name);
        this.topics.applyPurge(event, logOffset);
        this.transactions.endTopic(event.name);
        this.timers.orphan(event.name);
        if (topic) this.groups.purgeTopic(topic, logOffset);
        break;
      }
      case "hide":
      case "compact":
      case "erase":
        applyHiding(this.#queues, event, logOffset);
        break;
      case "forget":
        this.groups.forget(event);
        break;
      case "timers-fired":
      case "timers-dropped":
        this.timers.apply(event);
        for (const [topic, id, position] of event.removed ?? [])
          for (const { removals } of this.groups.ofTopic(topic)) removals.place(id, position);
        break;
      case "transaction-ended":
        this.transactions.end(event.id);
        break;
      case "schedule":
      case "schedule-fired":
      case "schedule-deleted":
        this.schedules.apply(event);
        break;
      case "keep-unconsumed":
        this.keepUnconsumed = event.on;
        break;
      case "group":
      case "group-deleted":
      case "lease":
      case "settle":
      case "expire":
      case "redrive":
      case "discard":
      case "remove":
      case "seek":
      case "offsets":
      case "sent-back":
      case "errors":
      case "held":
      case "pause":
      case "resume":
        this.groups.apply(event, logOffset);
        break;
      default:
        throw unknownRecord((event satisfies never as BrokerEvent).type, logOffset);
    }
  }

  caughtUp(): void {
    this.topics.adoptQueues();
    this.timers.isIncomplete ||= !this.timers.isTallied;
    for (const topic of this.topics) this.groups.widen(topic);
  }

  snapshot(): Saved {
    const { topics, timers, transactions, groups, schedules } = this;
    return {
      topics: topics.state,
      timers: timers.saved,
      ...(timers.count > 0 && { delayed: timers.tallies }),
      transactions: transactions.saved,
      groups: groups.saved,
      ...(schedules.size > 0 && { schedules: [...schedules] }),
      ...(this.keepUnconsumed && { keepUnconsumed: true }),
    };
  }
}
