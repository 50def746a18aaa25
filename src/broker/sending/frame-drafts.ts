import { LIMITS } from "../../api/limits.ts";
import type { Clock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { Draft } from "../../store/format/encoder.ts";
import type { Payload } from "../../store/log/writer.ts";
import { withProperties } from "../deferred/parked.ts";
import { BATCH_MEMBERS, isPlain, type Outgoing, outgoingOf, RECORD_OVERHEAD_BYTES } from "./outgoing.ts";
import type { SentFrame } from "./sent-frame.ts";

const NO_BODY = new Uint8Array();

/**
 * The records of a frame that can go into the log in one write. There is one draft for each distinct set of options,
 * and the bodies take turns in it, so they go from the request's buffer into the log with no object made for each.
 */
export class FrameDrafts implements Payload {
  readonly count: number;
  readonly bodyBytes: number;
  readonly propertiesBytes: number = 0;
  /** The priority of each distinct set of options. */
  readonly priorities: readonly number[];
  readonly #frame: SentFrame["frame"];
  readonly #drafts: readonly Draft[];
  readonly #first: Draft;

  private constructor(sent: SentFrame, outgoing: readonly Outgoing[], mark: Record<string, string>) {
    const { frame } = sent;
    const drafts = outgoing.map(({ draft }) => draft);
    this.priorities = outgoing.map(({ priority }) => priority);
    this.count = sent.count;
    this.bodyBytes = sent.bodyBytes;
    this.#frame = frame;
    this.#drafts = drafts;
    this.#first = withProperties(drafts[frame.fieldsIndex(0)] as Draft, mark);
    for (let index = 0; index < this.count; index++)
      this.propertiesBytes += this.#draftOf(index).propertiesBytes;
  }

  /**
   * Undefined if they need more than one write, or if one could be refused, deferred or found to be a repeat, or has an
   * attachment. `mark` gives extra properties for the first record.
   */
  static of(
    sent: SentFrame,
    maxWriteBytes: number,
    clock: Clock,
    mark: Record<string, string>,
  ): FrameDrafts | undefined {
    if (sent.count === 0 || sent.largestBodyBytes > LIMITS.bodyBytes) return undefined;
    if (sent.frame.head.fields.some(({ attachment }) => attachment !== undefined)) return undefined;
    let outgoing: Outgoing[];
    try {
      outgoing = sent.frame.head.fields.map((options) => outgoingOf(NO_BODY, options, BATCH_MEMBERS, clock));
    } catch (error) {
      if (error instanceof BrokerError) return undefined;
      throw error;
    }
    if (!outgoing.every(isPlain)) return undefined;
    const drafts = new FrameDrafts(sent, outgoing, mark);
    const bytes = drafts.bodyBytes + drafts.propertiesBytes;
    const fits = bytes <= LIMITS.batchBytes && bytes + sent.count * RECORD_OVERHEAD_BYTES <= maxWriteBytes;
    return fits ? drafts : undefined;
  }

  /** The size of all the records, under a topic of this length. */
  sizeUnder(topicBytes: number): number {
    const first = this.#first;
    // No sender gives an id or an origin, so every record has the same bytes beside its body and its properties.
    const overheadBytes = first.sizeUnder(topicBytes) - first.bodyBytes - first.propertiesBytes;
    return this.count * overheadBytes + this.bodyBytes + this.propertiesBytes;
  }

  /** Valid until the next call. */
  at(index: number): Draft {
    return this.#draftOf(index).reuseFor(this.#frame.body(index));
  }

  /** Nobody else has the request's buffer. */
  copyBody(): void {}

  #draftOf(index: number): Draft {
    return index === 0 ? this.#first : (this.#drafts[this.#frame.fieldsIndex(index)] as Draft);
  }
}
