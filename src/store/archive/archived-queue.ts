/** Searches within what the archive holds of one queue. Offsets have gaps there, wherever a record was not kept. */
import { countWhile } from "../../runtime/search.ts";
import type { StoredRecord } from "../format/record.ts";
import type { ArchivedPart } from "./archive.ts";
import type { Block } from "./contents.ts";

/** The most blocks that one read of a file takes. */
const BLOCKS_AT_ONCE = 16;

export interface Size {
  count: number;
  /** Of the records, as they are in the log. */
  bytes: number;
}

/** A part's blocks that reach into the offsets from `from` up to `to`. */
async function blocksIn(part: ArchivedPart, from: number, to: number): Promise<Block[]> {
  const blocks = await part.file.blocksOf(part);
  const count = (isBefore: (block: Block) => boolean): number =>
    countWhile(blocks.length, (index) => isBefore(blocks[index] as Block));
  return blocks.slice(
    count(({ lastOffset }) => lastOffset < from),
    count(({ firstOffset }) => firstOffset < to),
  );
}

function within(records: StoredRecord[], from: number, to: number): StoredRecord[] {
  const countBelow = (offset: number): number =>
    countWhile(records.length, (index) => (records[index] as StoredRecord).queueOffset < offset);
  return records.slice(countBelow(from), countBelow(to));
}

/** The records from `from` up to `to`, perhaps shared, a block at a time. It reads ahead for about `expectedCount` of them. */
export async function* recordsBetween(
  parts: readonly ArchivedPart[],
  from: number,
  to: number,
  expectedCount: number,
): AsyncGenerator<StoredRecord[]> {
  const end = Math.min(to, from + expectedCount);
  const isUsedUp = ({ firstOffset, lastOffset }: Block): boolean => firstOffset >= from && lastOffset < end;
  for (const part of parts) {
    const blocks = await blocksIn(part, from, to);
    const step = Math.min(BLOCKS_AT_ONCE, Math.ceil((expectedCount * part.blockCount) / part.count) + 1);
    for (let at = 0; at < blocks.length; at += step)
      for await (const records of part.file.recordsOf(blocks.slice(at, at + step), isUsedUp))
        yield within(records, from, to);
  }
}

/** As `recordsBetween`, with the newest block first. */
export async function* recordsBackFrom(
  parts: readonly ArchivedPart[],
  from: number,
  to: number,
): AsyncGenerator<StoredRecord[]> {
  for (const part of parts.toReversed())
    for (const block of (await blocksIn(part, from, to)).reverse())
      yield within(await part.file.recordsIn(block), from, to);
}

/** The offset of the first record at or after a log offset. Undefined if the archive has none. */
export async function firstOffsetFrom(
  parts: readonly ArchivedPart[],
  logOffset: number,
): Promise<number | undefined> {
  const part = parts.find(({ lastLogOffset }) => lastLogOffset >= logOffset);
  if (!part || part.firstLogOffset >= logOffset) return part?.firstOffset;
  const block = (await part.file.blocksOf(part)).find(({ lastLogOffset }) => lastLogOffset >= logOffset);
  if (!block || block.firstLogOffset >= logOffset) return block?.firstOffset;
  return (await part.file.recordsIn(block)).find((record) => record.logOffset >= logOffset)?.queueOffset;
}

/** Reads only the blocks that `from` or `to` cuts. */
export async function sizeBetween(parts: readonly ArchivedPart[], from: number, to: number): Promise<Size> {
  const size = { count: 0, bytes: 0 };
  const addIfWhole = ({
    firstOffset,
    lastOffset,
    count,
    bytes,
  }: Omit<Block, "position" | "length">): boolean => {
    if (firstOffset < from || lastOffset >= to) return false;
    size.count += count;
    size.bytes += bytes;
    return true;
  };
  for (const part of parts) {
    for (const block of addIfWhole(part) ? [] : await blocksIn(part, from, to)) {
      for (const record of addIfWhole(block) ? [] : within(await part.file.recordsIn(block), from, to)) {
        size.count++;
        size.bytes += record.size;
      }
    }
  }
  return size;
}

/** The record that lies a share of the way through those from `from` up to `to`, however their offsets are spread. */
export async function recordAtShare(
  parts: readonly ArchivedPart[],
  from: number,
  to: number,
  share: number,
): Promise<StoredRecord | undefined> {
  const blocks: [ArchivedPart, Block][] = [];
  for (const part of parts) for (const block of await blocksIn(part, from, to)) blocks.push([part, block]);
  const place = share * blocks.length;
  const [part, block] = blocks[Math.floor(place)] ?? [];
  const records = part && block ? within(await part.file.recordsIn(block), from, to) : [];
  return records[Math.floor((place % 1) * records.length)];
}
