/** Answers with the log's records, for a caller whose `Accept` asks for them. */
import { RECORDS_TYPE } from "../client/records.ts";
import type { StoredRecord } from "../store/format/record.ts";
import { PAGE_SPARE_BYTES } from "../store/log/reader.ts";
import { Answer } from "./answer.ts";

const HEADERS = { "content-type": RECORDS_TYPE, vary: "accept" };

export function sizeOf(records: readonly StoredRecord[]): number {
  let bytes = 0;
  for (const record of records) bytes += record.size;
  return bytes;
}

/** The records must have passed `prepareToTravel`. */
export function recordsAnswer(records: readonly StoredRecord[], head: object): Answer {
  const json = Buffer.from(JSON.stringify(head));
  const recordsBytes = sizeOf(records);
  const first = records[0]?.bytes;
  // The head goes into the spare room, if these are all the records of one page and it fits there.
  const isWholePage =
    first?.byteOffset === 0 &&
    first.buffer.byteLength === recordsBytes + PAGE_SPARE_BYTES &&
    records.every((record, at) => at === 0 || record.follows(records[at - 1] as StoredRecord));
  if (!isWholePage || json.length > PAGE_SPARE_BYTES)
    return new Answer(Buffer.concat([...records.map((record) => record.bytes), json]), HEADERS);
  const bytes = new Uint8Array(first.buffer, first.byteOffset, recordsBytes + json.length);
  bytes.set(json, recordsBytes);
  return new Answer(bytes, HEADERS);
}
