/**
 * Writes the consume queues as RocketMQ needs them. It copes with filler only at the head of a queue, in a
 * log that has been trimmed:
 *
 * - It adds up the last entry's offset and size to see how far a queue reaches. Filler there says 2 GiB,
 *   and no record below that would be dispatched.
 * - A reader that meets filler takes the segment for deleted, and skips its other entries too.
 *
 * So every record in the log gets its entry, deleted or not, and an offset with no record repeats a neighbour.
 */
import { tagCodeOfRecord } from "../../store/format/tag-code.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { Queues } from "../../store/queues/queues.ts";

const RECORDS_BETWEEN_WRITES = 1_000_000;
/** A longer one is a queue that started afresh, and not one that a repair took records from. */
const LONGEST_GAP = 1_000_000;

type Entry = [logOffset: number, recordBytes: number, tagCode: number];

/** Points before the start of any log that has been trimmed. */
const EXPIRED: Entry = [0, 1, 0];

/** Replaces the files of `ours`, which must be closed. Gives the queues in which deleted messages show again. */
export async function exportQueues(
  directory: string,
  ours: Queues,
  logStart: number,
): Promise<ConsumeQueue[]> {
  const theirs = new Queues({ ...ours.paths, queues: directory }, ours.fileOptions, ours.source);
  const lastEntries = new Map<ConsumeQueue, Entry>();
  try {
    let unwritten = 0;
    for await (const records of ours.source.records(0, Number.POSITIVE_INFINITY)) {
      for (const record of records) {
        if (!record.isQueued) continue;
        const queue = theirs.of(record.topic, record.queueId);
        const entry: Entry = [record.logOffset, record.size, tagCodeOfRecord(record, queue.topic)];
        if (logStart === 0 || lastEntries.has(queue)) repeatUpTo(queue, record.queueOffset, entry);
        queue.replay(record.queueOffset, ...entry);
        lastEntries.set(queue, entry);
      }
      unwritten += records.length;
      if (unwritten < RECORDS_BETWEEN_WRITES) continue;
      await theirs.write(Number.POSITIVE_INFINITY, 1);
      unwritten = 0;
    }
    for (const { topic, queueId, nextOffset } of ours) {
      const queue = theirs.of(topic, queueId);
      const last = lastEntries.get(queue);
      if (last) repeatUpTo(queue, nextOffset, last);
      else if (nextOffset > 0 && logStart > 0) queue.replay(nextOffset - 1, ...EXPIRED);
    }
    await theirs.write(Number.POSITIVE_INFINITY, 1);
    await theirs.flush();
  } finally {
    await theirs.close();
  }
  return [...lastEntries.keys()].filter(
    ({ topic, queueId, minOffset }) => minOffset < (ours.find(topic, queueId)?.logMinOffset ?? 0),
  );
}

function repeatUpTo(queue: ConsumeQueue, offset: number, entry: Entry): void {
  if (offset - queue.nextOffset > LONGEST_GAP) return;
  while (queue.nextOffset < offset) queue.push(...entry);
}
