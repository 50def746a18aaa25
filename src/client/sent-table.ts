/** The answer to a frame of messages that were all appended together: where each lies. docs/http.md describes it. */
import { ID_PREFIX_DIGITS, IdSource } from "../api/record/ids.ts";
import { getInt64, layout, setInt64 } from "../api/record/layout.ts";
import type { Sent } from "../api/types.ts";

export const SENT_TABLE_TYPE = "application/vnd.keelmq.sent";

/** The rows follow, and then the ids' prefix and the topic, as text. */
const HEAD = layout([
  ["totalBytes", "i32"],
  ["count", "i32"],
  ["storedAt", "i64"],
]);
const ROW = layout([
  ["logOffset", "i64"],
  ["offset", "i64"],
  ["queue", "i32"],
]);

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export class SentTable {
  readonly bytes: Uint8Array;
  readonly #view: DataView;

  private constructor(bytes: Uint8Array) {
    this.bytes = bytes;
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** Throws if the answer was cut short, which HTTP cannot tell of one that ends with its connection. */
  static decode(buffer: ArrayBuffer): SentTable {
    const table = new SentTable(new Uint8Array(buffer));
    if (buffer.byteLength >= HEAD.sizeBytes && table.#view.getInt32(HEAD.at.totalBytes) === buffer.byteLength)
      return table;
    throw new Error("the answer is not whole");
  }

  /** Both texts are ASCII. */
  static blank(count: number, idPrefix: string, topic: string): SentTable {
    const table = new SentTable(new Uint8Array(startOf(count) + idPrefix.length + topic.length));
    table.#view.setInt32(HEAD.at.totalBytes, table.bytes.length);
    table.#view.setInt32(HEAD.at.count, count);
    encoder.encodeInto(idPrefix + topic, table.bytes.subarray(startOf(count)));
    return table;
  }

  setStoredAt(storedAt: number): void {
    setInt64(this.#view, HEAD.at.storedAt, storedAt);
  }

  setRow(index: number, logOffset: number, queue: number, offset: number): void {
    const at = startOf(index);
    setInt64(this.#view, at + ROW.at.logOffset, logOffset);
    setInt64(this.#view, at + ROW.at.offset, offset);
    this.#view.setInt32(at + ROW.at.queue, queue);
  }

  results(): Sent[] {
    const view = this.#view;
    const end = startOf(view.getInt32(HEAD.at.count));
    const storedAt = getInt64(view, HEAD.at.storedAt);
    const text = decoder.decode(this.bytes.subarray(end));
    const ids = IdSource.withPrefix(text.slice(0, ID_PREFIX_DIGITS));
    const topic = text.slice(ID_PREFIX_DIGITS);
    const results: Sent[] = [];
    for (let at = startOf(0); at < end; at += ROW.sizeBytes) {
      const id = ids.idAt(getInt64(view, at + ROW.at.logOffset));
      const offset = getInt64(view, at + ROW.at.offset);
      results.push({ id, topic, queue: view.getInt32(at + ROW.at.queue), offset, storedAt });
    }
    return results;
  }
}

function startOf(row: number): number {
  return HEAD.sizeBytes + row * ROW.sizeBytes;
}
