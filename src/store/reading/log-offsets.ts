import type { Archive } from "../archive/archive.ts";
import { recordsBackFrom, recordsBetween } from "../archive/archived-queue.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import { FILLER_SIZE } from "../queues/entries.ts";
import type { OffsetRange } from "../queues/offset-ranges.ts";
import { visibleOffsets } from "./sizes.ts";

export interface Direction {
  readonly limit: number;
  readonly newestFirst: boolean;
}

/** Where the first or the last few of a queue's visible records within a range lie, in the order asked for. */
export async function logOffsetsOf(
  archive: Archive,
  queue: ConsumeQueue,
  [from, to]: OffsetRange,
  direction: Direction,
): Promise<number[]> {
  const { limit, newestFirst } = direction;
  const { logMinOffset } = queue;
  const visible = visibleOffsets(queue, Math.min(to, queue.maxOffset));
  const stretches = [
    ...Array.from(
      visible.within(from, logMinOffset),
      (range) => () => inArchive(archive, queue, range, direction),
    ),
    ...Array.from(
      visible.within(Math.max(from, logMinOffset), to),
      (range) => () => inLog(queue, range, direction),
    ),
  ];
  const logOffsets: number[] = [];
  for (const stretch of newestFirst ? stretches.reverse() : stretches) {
    for await (const some of stretch())
      if (logOffsets.push(...(newestFirst ? some.reverse() : some)) >= limit)
        return logOffsets.slice(0, limit);
  }
  return logOffsets;
}

async function* inArchive(
  archive: Archive,
  queue: ConsumeQueue,
  [from, to]: OffsetRange,
  { limit, newestFirst }: Direction,
): AsyncGenerator<number[]> {
  const parts = archive.partsOf(queue, from, to);
  for await (const records of newestFirst
    ? recordsBackFrom(parts, from, to)
    : recordsBetween(parts, from, to, limit))
    yield records.map(({ logOffset }) => logOffset);
}

async function* inLog(
  queue: ConsumeQueue,
  [from, to]: OffsetRange,
  { limit, newestFirst }: Direction,
): AsyncGenerator<number[]> {
  for (let done = 0; done < to - from; done += limit) {
    const first = newestFirst ? Math.max(from, to - done - limit) : from + done;
    const end = newestFirst ? to - done : Math.min(to, first + limit);
    const logOffsets: number[] = [];
    for (let offset = first; offset < end; ) {
      const entries = await queue.entries(offset, end - offset);
      for (let index = 0; index < entries.count; index++, offset++)
        if (entries.recordBytes(index) !== FILLER_SIZE) logOffsets.push(entries.logOffset(index));
    }
    yield logOffsets;
  }
}
