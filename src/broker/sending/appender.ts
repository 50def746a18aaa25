import { PROPERTY, type Properties } from "../../api/record/properties.ts";
import type { Sent } from "../../api/types.ts";
import { SentTable } from "../../client/sent-table.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { Draft } from "../../store/format/encoder.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { PARKING_BYTES, parkedFor, weightOf, withProperties } from "../deferred/parked.ts";
import type { DeferredQuota } from "../deferred/quota.ts";
import type { Timers } from "../deferred/timers.ts";
import type { Transactions } from "../deferred/transactions.ts";
import type { Core, Entry } from "../journal.ts";
import type { Topic } from "../topics/topics.ts";
import type { FrameDrafts } from "./frame-drafts.ts";
import type { Outgoing } from "./outgoing.ts";
import { deferralOf } from "./repeats.ts";

export interface AppenderParts extends Core {
  readonly timers: Timers;
  readonly transactions: Transactions;
  readonly quota: DeferredQuota;
}

interface Routed extends Entry {
  /** The queue where the message will be read. A deferred message's record goes to a control topic first. */
  readonly destination: ConsumeQueue;
}

/** How a retry finds the records of one append. An `index` counts that append's messages. */
export interface Marks {
  /** The properties of a record that stands for `count` records, from itself on. */
  at(index: number, count: number): Record<string, string>;
  /** Whether the request has a message just before this one that an earlier try stored. No mark reaches across it. */
  followsGap?(index: number): boolean;
}

/** The first record of a run stands for the run. A parked one can outlive it, and so also has a mark of its own. */
function addMarks(routed: Routed[], marks: Marks): void {
  for (let index = routed.length - 1, runEnd = routed.length; index >= 0; index--) {
    const entry = routed[index] as Routed;
    const startsRun = index === 0 || marks.followsGap?.(index);
    if (!startsRun && entry.queue === entry.destination) continue;
    const mark = marks.at(index, startsRun ? runEnd - index : 1);
    routed[index] = { ...entry, draft: withProperties(entry.draft, mark) };
    if (startsRun) runEnd = index;
  }
}

/** Gives messages their queues and appends them. Call its methods only inside a write of the store. */
export class Appender {
  readonly #parts: AppenderParts;

  constructor(parts: AppenderParts) {
    this.#parts = parts;
  }

  /** One message that is not deferred. This is the path that most sends take, and it allocates least. */
  appendPlain(topic: Topic, draft: Draft, queueId: number | undefined): Sent {
    const queue = topic.queueFor(draft, queueId);
    this.#parts.store.append(queue, draft);
    this.#parts.polls.noteWritten(topic, draft.logOffset + draft.size);
    return this.#sent(queue, draft);
  }

  appendFrame(topic: Topic, drafts: FrameDrafts): SentTable {
    const { store, polls, journal } = this.#parts;
    const table = SentTable.blank(drafts.count, store.ids.prefix, topic.name);
    store.appendEach(drafts.count, drafts.sizeUnder(topic.name.length), (index, append) => {
      const draft = drafts.at(index);
      const queue = topic.queueFor(draft, undefined);
      append(queue, draft);
      table.setRow(index, draft.logOffset, queue.queueId, draft.queueOffset);
    });
    table.setStoredAt(store.log.storedAt);
    polls.noteWritten(topic, store.log.end);
    journal.totals.sent += drafts.count;
    journal.totals.sentBytes += drafts.bodyBytes;
    return table;
  }

  /**
   * Appends all of the messages or none. With `allowPartial`, it appends those before the first that is refused.
   * A new topic is made in the same batch, so a refused send leaves no topic behind.
   */
  append(name: string, messages: readonly Outgoing[], allowPartial: boolean, marks?: Marks): Sent[] {
    const { state, journal } = this.#parts;
    const topic =
      state.topics.find(name) ?? state.topics.proposeOnFirstUse(name, this.#parts.autoCreatesTopics);
    if (topic.refusal) throw topic.refusal;
    const deferred = { bytes: 0, transactions: 0 };
    const routed: Routed[] = [];
    try {
      for (const message of messages) routed.push(this.#route(topic, message, deferred));
    } catch (error) {
      if (!(allowPartial && routed.length > 0 && error instanceof BrokerError)) throw error;
    }
    if (marks) addMarks(routed, marks);
    const priorities = messages.slice(0, routed.length).map(({ priority }) => priority);
    journal.append([...journal.entriesForSending(topic, priorities), ...routed]);
    return routed.map(({ queue, destination, draft }) => {
      if (queue === destination) return this.#sent(queue, draft);
      const { offset: _, ...sent } = this.#sent(destination, draft);
      return { ...sent, ...deferralOf(queue.topic, draft.properties as Properties) };
    });
  }

  #route(
    topic: Topic,
    { draft, queueId, delayMs, atMs, prepare }: Outgoing,
    deferred: { bytes: number; transactions: number },
  ): Routed {
    const destination = topic.queueFor(draft, queueId);
    if (delayMs === undefined && atMs === undefined && !prepare)
      return { queue: destination, destination, draft };
    const { store, timers, transactions, quota } = this.#parts;
    const { queues, log, clock } = store;
    const nowMs = clock.now();
    const dueAt = atMs ?? nowMs + (delayMs ?? 0);
    if (dueAt <= nowMs && !prepare) return { queue: destination, destination, draft };

    const deferral: Record<string, string> = prepare
      ? { [PROPERTY.expiresAt]: String(transactions.admit()) }
      : { [PROPERTY.dueAt]: String(timers.admit(dueAt)) };
    const parked = withProperties(draft, { ...parkedFor(destination), ...deferral });
    // It must still fit when it is delivered, beside the record that says so.
    log.checkFits(draft.sizeUnder(destination.topicBytes.length) + PARKING_BYTES);
    deferred.bytes += weightOf(parked.bodyBytes, parked.properties as Properties);
    deferred.transactions += prepare ? 1 : 0;
    quota.check(deferred.bytes, deferred.transactions);
    return {
      queue: queues.of(prepare ? CONTROL_TOPIC.prepared : CONTROL_TOPIC.timer, 0),
      destination,
      draft: parked,
    };
  }

  /** Counts a message that has been appended, and gives its answer. */
  #sent(queue: ConsumeQueue, draft: Draft): Sent {
    const { store, journal } = this.#parts;
    journal.totals.sent++;
    journal.totals.sentBytes += draft.bodyBytes;
    return {
      id: store.idAt(draft.logOffset),
      topic: queue.topic,
      queue: queue.queueId,
      offset: draft.queueOffset,
      storedAt: store.log.storedAt,
    };
  }
}
