/** The records that hide messages from readers. They need format 3. Pure, but for the queues that they change. */
import { OffsetRanges } from "../../store/queues/offset-ranges.ts";
import type { Queues } from "../../store/queues/queues.ts";
import type { Compaction } from "../../store/queues/visibility.ts";

/** A queue's new floor, and then the start and the end of each new gap above it. */
export type HiddenOffsets = [queueId: number, floor: number, ...gapBounds: number[]];

export interface HideEvent {
  readonly type: "hide";
  readonly topic: string;
  readonly queues: HiddenOffsets[];
}

export interface CompactEvent {
  readonly type: "compact";
  readonly topic: string;
  readonly compaction: Compaction;
}

export interface EraseEvent {
  readonly type: "erase";
  /** That of the records, which for a parked message is a control topic. */
  readonly topic: string;
  readonly queue: number;
  readonly offsets: number[];
  /** Set for the record of a cancelled timer, which must never be read again, and may stay in its file. */
  readonly isCancelled?: true;
}

export type HidingEvent = HideEvent | CompactEvent | EraseEvent;

export function applyHiding(queues: Queues, event: HidingEvent, logOffset: number): void {
  if (event.type === "hide") {
    for (const [queueId, floor, ...bounds] of event.queues) {
      const queue = queues.of(event.topic, queueId);
      const { floor: before = 0, gaps } = queue.visibility;
      queue.visibility = queue.visibility.with({
        floor: Math.max(before, floor),
        gaps: gaps.union(new OffsetRanges(bounds)),
      });
    }
  } else if (event.type === "compact") {
    for (const queue of queues.ofTopic(event.topic))
      queue.visibility = queue.visibility.with({ compaction: event.compaction });
  } else {
    const queue = queues.of(event.topic, event.queue);
    queue.visibility = queue.visibility.with({
      erased: queue.visibility.erased.union(OffsetRanges.ofOffsets(event.offsets)),
    });
    if (!event.isCancelled) queues.erasedAt = logOffset;
  }
}
