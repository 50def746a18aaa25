import type { Sent } from "../../api/types.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { Draft } from "../../store/format/encoder.ts";
import { PROPERTY, type Properties } from "../../store/format/properties.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { PARKING_BYTES, parkedFor, weightOf, withProperties } from "../deferred/parked.ts";
import type { DeferredQuota } from "../deferred/quota.ts";
import type { Timers } from "../deferred/timers.ts";
import type { Transactions } from "../deferred/transactions.ts";
import type { Entry, Journal } from "../journal.ts";
import type { Topic } from "../topics/topics.ts";
import type { Outgoing } from "./outgoing.ts";
import { waitOf } from "./repeats.ts";

export interface PlacerParts {
  readonly journal: Journal;
  readonly timers: Timers;
  readonly transactions: Transactions;
  readonly quota: DeferredQuota;
}

interface Placed extends Entry {
  /** The topic's queue that the message is bound for. Its record goes elsewhere if it has to wait. */
  readonly bound: ConsumeQueue;
}

/** Gives messages their queues and appends them. Each method is the operation of a write. */
export class Placer {
  readonly #parts: PlacerParts;
  readonly #journal: Journal;

  constructor(parts: PlacerParts) {
    this.#parts = parts;
    this.#journal = parts.journal;
  }

  /** One message that waits for nothing. This is the path that most sends take, and it allocates least. */
  appendPlain(topic: Topic, draft: Draft, queueId: number | undefined): Sent {
    const queue = topic.queueFor(draft, queueId);
    this.#journal.store.append(queue, draft);
    this.#journal.polls.noteWritten(topic, draft.logOffset + draft.size);
    return this.#sent(queue, draft);
  }

  /**
   * Appends all of the messages or, if `some` will do, those before the first that is refused. A new topic is
   * made in the same batch, so a refused send leaves no topic behind. `mark` gives properties for the first record.
   */
  append(
    name: string,
    messages: readonly Outgoing[],
    some: boolean,
    mark?: (count: number) => Record<string, string>,
  ): Sent[] {
    const journal = this.#journal;
    const known = journal.state.topics.find(name);
    const topic = known ?? journal.state.topics.propose(name, 1);
    const held = { bytes: 0, transactions: 0 };
    const placed: Placed[] = [];
    try {
      for (const message of messages) placed.push(this.#place(topic, message, held));
    } catch (error) {
      if (!(some && placed.length > 0 && error instanceof BrokerError)) throw error;
    }
    const first = placed[0] as Placed;
    if (mark) placed[0] = { ...first, draft: withProperties(first.draft, mark(placed.length)) };
    journal.append(known ? placed : [journal.entryOf({ type: "topic", name, queues: 1 }), ...placed]);
    return placed.map(({ queue, bound, draft }) => {
      if (queue === bound) return this.#sent(queue, draft);
      const { offset: _, ...sent } = this.#sent(bound, draft);
      return { ...sent, ...waitOf(queue.topic, draft.properties as Properties) };
    });
  }

  #place(
    topic: Topic,
    { draft, queueId, delayMs, atMs, prepare }: Outgoing,
    held: { bytes: number; transactions: number },
  ): Placed {
    const bound = topic.queueFor(draft, queueId);
    if (delayMs === undefined && atMs === undefined && !prepare) return { queue: bound, bound, draft };
    const { journal, timers, transactions, quota } = this.#parts;
    const { queues, log, clock } = journal.store;
    const nowMs = clock.now();
    const dueAt = atMs ?? nowMs + (delayMs ?? 0);
    if (dueAt <= nowMs && !prepare) return { queue: bound, bound, draft };

    const wait: Record<string, string> = prepare
      ? { [PROPERTY.expiresAt]: String(transactions.admit()) }
      : { [PROPERTY.dueAt]: String(timers.admit(dueAt)) };
    const parked = withProperties(draft, { ...parkedFor(bound), ...wait });
    // It must still fit when it is delivered, beside the record that says so.
    log.checkFits(draft.sizeUnder(bound.topicBytes.length) + PARKING_BYTES);
    held.bytes += weightOf(parked.bodyBytes, parked.properties as Properties);
    held.transactions += prepare ? 1 : 0;
    quota.check(held.bytes, held.transactions);
    return {
      queue: queues.of(prepare ? CONTROL_TOPIC.prepared : CONTROL_TOPIC.timer, 0),
      bound,
      draft: parked,
    };
  }

  /** Counts a message that has been appended, and gives its answer. */
  #sent(queue: ConsumeQueue, draft: Draft): Sent {
    const { store, totals } = this.#journal;
    totals.sent++;
    totals.sentBytes += draft.bodyBytes;
    return {
      id: store.idAt(draft.logOffset),
      topic: queue.topic,
      queue: queue.queueId,
      offset: draft.queueOffset,
      storedAt: store.log.storedAt,
    };
  }
}
