import { markRepeat } from "../../api/repeats.ts";
import type { Sent } from "../../api/types.ts";
import type { Backlog } from "../../runtime/backlog.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { waitingBytesOf } from "../../store/log/writer.ts";
import type { Core } from "../journal.ts";
import type { Appender, Marks } from "./appender.ts";
import { sentBodyOf } from "./attachment.ts";
import { isPlain, type Outgoing, RECORD_OVERHEAD_BYTES } from "./outgoing.ts";
import {
  checkSameBody,
  findByIdempotencyKey,
  type RequestName,
  requestMark,
  sentOfRecord,
  storedForRequest,
} from "./repeats.ts";

export type Result = Sent | BrokerError;

/** Roughly the memory that a submission takes beyond its messages, while it waits for its topic's lock. */
const WAITING_BYTES = 1024;

export interface Terms {
  /** Whether one refusal refuses all. */
  readonly atomic: boolean;
  readonly maxWriteBytes: number;
  readonly request?: RequestName | undefined;
  readonly mustExist?: boolean | undefined;
}

/** The messages of one call on their way into a topic. It finds those that were stored before, and writes the rest. */
export class Submission {
  readonly topic: string;
  readonly request: RequestName | undefined;
  /** A message that failed its checks is here as its error. */
  readonly messages: readonly (Outgoing | BrokerError)[];
  /** If false, the topic must stay locked until the last write, so that no later send comes between the writes. */
  readonly isOneWrite: boolean;
  readonly #maxWriteBytes: number;
  readonly #atomic: boolean;
  readonly #mustExist: boolean;
  readonly #results: (Result | undefined)[];
  /** Maps a message's index to that of an earlier message of this call with the same idempotency key. */
  readonly #duplicates = new Map<number, number>();
  #backlogBytes = 0;

  constructor(
    topic: string,
    messages: readonly (Outgoing | BrokerError)[],
    { atomic, maxWriteBytes, request, mustExist = false }: Terms,
  ) {
    this.topic = topic;
    this.messages = messages;
    this.request = request;
    this.#atomic = atomic;
    this.#mustExist = mustExist;
    this.#maxWriteBytes = maxWriteBytes;
    this.isOneWrite = atomic || messages.length === 1 || fitOneWrite(messages, maxWriteBytes);
    this.#results = messages.map((message) => (message instanceof BrokerError ? message : undefined));
  }

  get idempotencyKeys(): string[] {
    const keys: string[] = [];
    for (const message of this.messages) {
      if (!(message instanceof BrokerError) && message.idempotencyKey !== undefined)
        keys.push(message.idempotencyKey);
    }
    return keys;
  }

  /** Copies the bodies, which the sender may reuse while this waits. Throws if too much waits already. */
  joinBacklog(backlog: Backlog): void {
    const { refusal } = backlog;
    if (refusal) throw refusal;
    this.#backlogBytes = WAITING_BYTES;
    for (const message of this.messages) {
      if (message instanceof BrokerError) continue;
      message.draft.copyBody();
      this.#backlogBytes += waitingBytesOf(message.draft);
    }
    backlog.add(this.#backlogBytes);
  }

  leaveBacklog(backlog: Backlog): void {
    backlog.remove(this.#backlogBytes);
    this.#backlogBytes = 0;
  }

  async findEarlierTries(core: Core, windowMs: number): Promise<void> {
    for (const [index, sent] of await storedForRequest(
      core,
      this.topic,
      this.request as RequestName,
      this.messages,
      windowMs,
    )) {
      if (index < this.messages.length) this.#results[index] = sent;
    }
  }

  async findRepeats(core: Core, windowMs: number): Promise<void> {
    const comparesBodies = core.state.topics.find(this.topic)?.policy.dedupBy !== "key";
    const firstIndexes = new Map<string, number>();
    for (const [index, message] of this.messages.entries()) {
      if (message instanceof BrokerError || message.idempotencyKey === undefined) continue;
      const original = firstIndexes.get(message.idempotencyKey);
      const record =
        original === undefined
          ? await findByIdempotencyKey(core, this.topic, message.idempotencyKey, windowMs)
          : undefined;
      try {
        if (original !== undefined) {
          if (comparesBodies) checkSameBody(message, sentBodyOf((this.messages[original] as Outgoing).draft));
          this.#duplicates.set(index, original);
        } else if (record) {
          if (comparesBodies) checkSameBody(message, record.sentBody);
          this.#results[index] = markRepeat(sentOfRecord(record));
        } else firstIndexes.set(message.idempotencyKey, index);
      } catch (error) {
        if (this.#atomic || !(error instanceof BrokerError)) throw error;
        this.#results[index] = error;
      }
    }
  }

  /** Writes what is new. `onOrdered` is called once no later write can come before the last of these. */
  async write({ store, state }: Core, appender: Appender, onOrdered?: () => void): Promise<Result[]> {
    const results = this.#results;
    const indexes: number[] = [];
    for (let index = 0; index < results.length; index++)
      if (!results[index] && !this.#duplicates.has(index)) indexes.push(index);
    for (let done = 0; done < indexes.length; ) {
      const part = this.#atomic ? indexes : this.#partFrom(indexes, done);
      const messages = part.map((index) => this.messages[index] as Outgoing);
      const marks = this.#marksFor(part);
      let hasRun = false;
      const operation = (): Sent[] => {
        hasRun = true;
        if (this.#mustExist) state.topics.get(this.topic);
        const sent = appender.append(this.topic, messages, !this.#atomic, marks);
        if (done + sent.length === indexes.length) onOrdered?.();
        return sent;
      };
      try {
        const writing = store.write(
          "send",
          operation,
          messages.map(({ draft }) => draft),
          this.#backlogBytes > 0,
        );
        // The writer keeps the order from here on.
        if (this.isOneWrite) onOrdered?.();
        for (const sent of await writing) results[indexes[done++] as number] = sent;
      } catch (error) {
        if (this.#atomic || !(error instanceof BrokerError)) throw error;
        // A fault in a message fails only that message. A fault of the store or the topic fails all that are left.
        // So does any fault when one write was planned: later sends have gone ahead, and the sender may have reused
        // the bodies.
        const isRefused =
          hasRun && error.status < 500 && !hasCode(error, "topic_not_found", "topic_conflict");
        const isOwnFault = !this.isOneWrite && (isRefused || error.code === "quota_exceeded");
        for (const index of indexes.slice(done, isOwnFault ? done + 1 : undefined)) results[index] = error;
        done = isOwnFault ? done + 1 : indexes.length;
      }
    }
    for (const [index, original] of this.#duplicates) {
      const first = results[original] as Result;
      results[index] = first instanceof BrokerError ? first : markRepeat({ ...first });
    }
    return results as Result[];
  }

  /** As many as surely fit a segment together, and at least one. */
  #partFrom(indexes: readonly number[], from: number): number[] {
    let to = from;
    for (let bytes = 0; to < indexes.length; to++) {
      const { draft } = this.messages[indexes[to] as number] as Outgoing;
      bytes += draft.bodyBytes + draft.propertiesBytes + RECORD_OVERHEAD_BYTES;
      if (to > from && bytes > this.#maxWriteBytes) break;
    }
    return indexes.slice(from, to);
  }

  #marksFor(part: readonly number[]): Marks | undefined {
    const { request } = this;
    return (
      request && {
        at: (index, count) => requestMark(request, part[index] as number, count),
        followsGap: (index) => this.#skipsKeyless(part[index - 1] as number, part[index] as number),
      }
    );
  }

  /** A retry matches a mark's records with consecutive keyless messages, so only those make a gap. */
  #skipsKeyless(after: number, before: number): boolean {
    if (before === after + 1) return false;
    return this.messages
      .slice(after + 1, before)
      .some((each) => !(each instanceof BrokerError) && each.idempotencyKey === undefined);
  }
}

/** Whether the messages fit one write, and none has anything for which it alone could be refused there. */
function fitOneWrite(messages: readonly (Outgoing | BrokerError)[], maxWriteBytes: number): boolean {
  let bytes = 0;
  for (const message of messages) {
    if (message instanceof BrokerError || !isPlain(message)) return false;
    bytes += message.draft.bodyBytes + message.draft.propertiesBytes + RECORD_OVERHEAD_BYTES;
  }
  return bytes <= maxWriteBytes;
}
