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

/** The records must have passed `prepareToTravel`, and nothing may read them afterwards. */
export function recordsAnswer(records: readonly StoredRecord[], head: object): Answer {
  const json = Buffer.from(JSON.stringify(head));
  const recordsBytes = sizeOf(records);
  const [first] = records;
  const isOneRun = records.every((record, at) => at === 0 || record.follows(records[at - 1] as StoredRecord));
  if (!first || !isOneRun || json.length > PAGE_SPARE_BYTES)
    return new Answer(Buffer.concat([...records.map((record) => record.bytes), json]), HEADERS);
  const { buffer, byteOffset } = first.bytes;
  const bytes = new Uint8Array(buffer, byteOffset, recordsBytes + json.length);
  bytes.set(json, recordsBytes);
  return new Answer(bytes, HEADERS);
}
