/** What stands in for damage: rolled-back records, which keelmq and RocketMQ both accept and give no queue entry. */

import { CHECKSUM_TRAILER, HEADER, writeTrailer } from "../../api/record/fields.ts";
import { setInt64 } from "../../api/record/layout.ts";
import { assert } from "../../runtime/errors.ts";
import { MIB } from "../../runtime/units.ts";
import { checksumOfRange, MAGIC, SMALLEST_RECORD_BYTES, SYS_FLAG } from "../format/record.ts";
import { memoryOf } from "../mapped/write-buffers.ts";

/** One letter, so that a filler fits wherever a record did. */
const TOPIC = "_";
const USUAL_BYTES = MIB;
const AT = HEADER.at;

/** A filler among RocketMQ's records can do without our checksum. */
export function smallestFillerBytes(foreign: boolean): number {
  return SMALLEST_RECORD_BYTES + TOPIC.length + (foreign ? 0 : CHECKSUM_TRAILER.sizeBytes);
}

/** Records that cover a range of one segment exactly. */
export function* fillers(from: number, to: number, storedAt: number): Generator<[number, Uint8Array]> {
  for (let offset = from; offset < to; ) {
    const size = to - offset < 2 * USUAL_BYTES ? to - offset : USUAL_BYTES;
    yield [offset, filler(offset, size, storedAt)];
    offset += size;
  }
}

function filler(logOffset: number, size: number, storedAt: number): Uint8Array {
  const propertiesBytes = size >= smallestFillerBytes(false) ? CHECKSUM_TRAILER.sizeBytes : 0;
  const bodyBytes = size - smallestFillerBytes(true) - propertiesBytes;
  assert(bodyBytes >= 0, "a damaged stretch has room for a record");
  const memory = memoryOf(Buffer.alloc(size));
  const { bytes, view } = memory;
  const bodyEnd = HEADER.sizeBytes + bodyBytes;
  view.setInt32(AT.totalBytes, size);
  view.setInt32(AT.magic, MAGIC.v1);
  view.setInt32(AT.bodyChecksum, checksumOfRange(memory, HEADER.sizeBytes, bodyEnd));
  setInt64(view, AT.logOffset, logOffset);
  view.setInt32(AT.sysFlag, SYS_FLAG.rolledBack);
  setInt64(view, AT.bornAt, storedAt);
  setInt64(view, AT.storedAt, storedAt);
  view.setInt32(AT.bodyBytes, bodyBytes);
  bytes[bodyEnd] = TOPIC.length;
  bytes.write(TOPIC, bodyEnd + 1, TOPIC.length);
  const propertiesAt = size - propertiesBytes;
  view.setInt16(propertiesAt - 2, propertiesBytes);
  if (propertiesBytes > 0)
    writeTrailer(bytes, propertiesAt, CHECKSUM_TRAILER, checksumOfRange(memory, 0, propertiesAt));
  return bytes;
}
