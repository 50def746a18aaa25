import { decodeControl } from "../store/format/control.ts";
import type { StoredRecord } from "../store/format/record.ts";
import type { Queues } from "../store/queues/queues.ts";
import type { StateMachine } from "../store/recovery/replay.ts";
import { type TopicDeletedEvent, type TopicEvent, Topics, type TopicsState } from "./topics.ts";

export type BrokerEvent = TopicEvent | TopicDeletedEvent;

interface Saved {
  readonly topics: TopicsState;
}

/**
 * All that the broker remembers beside the messages. It changes only by events, each applied in the same
 * synchronous step that appends its record, so replaying the log gives the same state.
 */
export class BrokerState implements StateMachine {
  topics!: Topics;

  restore(state: unknown, queues: Queues): void {
    this.topics = new Topics(queues, (state as Saved | undefined)?.topics);
  }

  apply(record: StoredRecord): void {
    this.applyEvent(decodeControl<BrokerEvent>(record.body, record.logOffset), record.logOffset);
  }

  applyEvent(event: BrokerEvent, logOffset: number): void {
    if (event.type === "topic") this.topics.apply(event);
    else this.topics.applyDeletion(event, logOffset);
  }

  caughtUp(): void {
    this.topics.adoptQueues();
  }

  snapshot(): Saved {
    return { topics: this.topics.state };
  }
}
