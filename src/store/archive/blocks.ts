/** A block of records: neighbours in one queue, each with the bytes that it had in the log. */
import { SMALLEST_RECORD_BYTES, StoredRecord } from "../format/record.ts";
import { memoryOf } from "../mapped/write-buffers.ts";
import { type Frame, KIND } from "./frames.ts";

const sharedBuffers = new WeakSet<ArrayBufferLike>();

export function holdsRecords(kind: number): boolean {
  return kind === KIND.records || kind === KIND.foreignRecords;
}

/** Undefined if the frame is not such a block. Its checksum stands in for the records' own. */
export function recordsIn({ kind, plain }: Frame): StoredRecord[] | undefined {
  if (!holdsRecords(kind)) return undefined;
  const memory = memoryOf(plain);
  const records: StoredRecord[] = [];
  for (let at = 0, lastOffset = -1; at < plain.length; ) {
    const record = new StoredRecord(memory, at);
    const room = plain.length - at;
    if (room < SMALLEST_RECORD_BYTES || record.shapeFault(room, kind === KIND.foreignRecords))
      return undefined;
    if (record.queueOffset <= lastOffset) return undefined;
    lastOffset = record.queueOffset;
    at += record.size;
    records.push(record);
  }
  return records;
}

/** The records' bytes side by side, with `spareBytes` of zeros after them. Neighbours are copied in one piece. */
export function joined(records: readonly StoredRecord[], spareBytes: number): Buffer {
  const length = records.reduce((sum, record) => sum + record.size, 0);
  const bytes = Buffer.allocUnsafeSlow(length + spareBytes).fill(0, length);
  for (let index = 0, at = 0; index < records.length; ) {
    const { buffer, byteOffset } = (records[index] as StoredRecord).bytes;
    const from = at;
    do at += (records[index++] as StoredRecord).size;
    while (records[index]?.follows(records[index - 1] as StoredRecord));
    bytes.set(new Uint8Array(buffer, byteOffset, at - from), from);
  }
  return bytes;
}

/** For a block that goes into the cache. */
export function markShared({ plain }: Frame): void {
  sharedBuffers.add(plain.buffer);
}

/** The same records, with copies of those that are cached, since a reader may change what it is given. */
export function unshared(records: readonly StoredRecord[], spareBytes: number): StoredRecord[] {
  const isShared = records.map(({ buffer }) => sharedBuffers.has(buffer));
  const memory = memoryOf(
    joined(
      records.filter((_, index) => isShared[index]),
      spareBytes,
    ),
  );
  let at = 0;
  return records.map((record, index) => {
    if (!isShared[index]) return record;
    const copy = new StoredRecord(memory, at);
    copy.shapeFault(record.size, record.isForeign);
    at += record.size;
    return copy;
  });
}
