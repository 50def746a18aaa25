import { invalid, isPlainObject } from "../../api/arguments.ts";
import { batchTooLarge, checkBatchCount, LIMITS } from "../../api/limits.ts";
import type { BatchMessage, SendOptions, Sent } from "../../api/types.ts";
import type { Frame } from "../../client/frame.ts";
import type { SentTable } from "../../client/sent-table.ts";
import type { BrokerError } from "../../runtime/errors.ts";

export type FrameResults = SentTable | (Sent | BrokerError)[];

/** The most that a frame's fields may come to as JSON, if each message had its own. */
const EXPANDED_FIELDS_LENGTH = 2 * LIMITS.batchBytes;

/** The messages of a request, still in its buffer. Their options have yet to be checked, as an embedded send's are. */
export class SentFrame {
  readonly frame: Frame<unknown, SendOptions>;
  readonly count: number;
  readonly bodyBytes: number = 0;
  readonly largestBodyBytes: number = 0;
  /** Of its distinct sets of options, as JSON. Attachments are among them. */
  readonly fieldsLength: number;

  constructor(frame: Frame<unknown, SendOptions>) {
    checkBatchCount(Math.max(frame.count, frame.head.fields.length));
    const lengths = frame.head.fields.map((fields) => {
      if (isPlainObject(fields) && !("body" in fields)) return JSON.stringify(fields).length;
      throw invalid("An entry of the frame's fields is not an object of send options", "give {} for none");
    });
    // Messages can share fields, so a small frame could otherwise ask for a great deal of work.
    for (let index = 0, expandedLength = 0; index < frame.count; index++) {
      expandedLength += lengths[frame.fieldsIndex(index)] as number;
      if (expandedLength > EXPANDED_FIELDS_LENGTH) throw batchTooLarge();
      const bodyBytes = frame.bodyBytes(index);
      this.bodyBytes += bodyBytes;
      this.largestBodyBytes = Math.max(this.largestBodyBytes, bodyBytes);
    }
    this.fieldsLength = lengths.reduce((sum, length) => sum + length, 0);
    this.frame = frame;
    this.count = frame.count;
  }

  messages(): BatchMessage[] {
    const { frame } = this;
    return Array.from({ length: frame.count }, (_, index) => ({
      body: frame.body(index),
      ...frame.fields(index),
    }));
  }
}
