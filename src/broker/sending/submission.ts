import { markRepeat } from "../../api/repeats.ts";
import type { Sent } from "../../api/types.ts";
import type { Backlog } from "../../runtime/backlog.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { waitingBytesOf } from "../../store/log/writer.ts";
import type { Journal } from "../journal.ts";
import type { Outgoing } from "./outgoing.ts";
import type { Placer } from "./placer.ts";
import { checkSameBody, holderOfKey, requestMark, sentOfRecord, storedForRequest } from "./repeats.ts";

export type Result = Sent | BrokerError;

const RECORD_OVERHEAD_BYTES = 400;
/** What a submission that waits in line takes beyond its messages, roughly. */
const WAITING_BYTES = 1024;

/** Some messages for one topic, on their way in: which were stored before, and what became of the rest. */
export class Submission {
  readonly topic: string;
  readonly requestKey: string | undefined;
  /** Those that were refused on sight are here as their errors. */
  readonly messages: readonly (Outgoing | BrokerError)[];
  /** One that may take several writes must keep later sends from coming between them. */
  readonly isOneWrite: boolean;
  readonly #partBytes: number;
  /** Whether one refusal refuses all. */
  readonly #atomic: boolean;
  readonly #results: (Result | undefined)[];
  /** For a message whose idempotency key an earlier one here has too: that one's index. */
  readonly #twins = new Map<number, number>();
  #backlogBytes = 0;

  constructor(
    topic: string,
    messages: readonly (Outgoing | BrokerError)[],
    atomic: boolean,
    partBytes: number,
    requestKey?: string,
  ) {
    this.topic = topic;
    this.messages = messages;
    this.requestKey = requestKey;
    this.#atomic = atomic;
    this.#partBytes = partBytes;
    this.isOneWrite = atomic || messages.length === 1 || standTogether(messages, partBytes);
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

  async findEarlierTries(journal: Journal): Promise<void> {
    for (const [index, sent] of await storedForRequest(
      journal,
      this.topic,
      this.requestKey as string,
      this.messages,
    )) {
      if (index < this.messages.length) this.#results[index] = sent;
    }
  }

  async findRepeats(journal: Journal, windowMs: number): Promise<void> {
    const firstIndexes = new Map<string, number>();
    for (const [index, message] of this.messages.entries()) {
      if (message instanceof BrokerError || message.idempotencyKey === undefined) continue;
      const twin = firstIndexes.get(message.idempotencyKey);
      const record =
        twin === undefined
          ? await holderOfKey(journal, this.topic, message.idempotencyKey, windowMs)
          : undefined;
      try {
        if (twin !== undefined) {
          checkSameBody(message, (this.messages[twin] as Outgoing).draft.body);
          this.#twins.set(index, twin);
        } else if (record) {
          checkSameBody(message, record.body);
          this.#results[index] = markRepeat(sentOfRecord(record));
        } else firstIndexes.set(message.idempotencyKey, index);
      } catch (error) {
        if (this.#atomic || !(error instanceof BrokerError)) throw error;
        this.#results[index] = error;
      }
    }
  }

  /** Writes what is new. `onPlaced` is called once no later write can come before the last of these. */
  async write(journal: Journal, placer: Placer, onPlaced?: () => void): Promise<Result[]> {
    const results = this.#results;
    const indexes: number[] = [];
    for (let index = 0; index < results.length; index++)
      if (!results[index] && !this.#twins.has(index)) indexes.push(index);
    for (let done = 0; done < indexes.length; ) {
      const part = this.#atomic ? indexes : this.#partFrom(indexes, done);
      const messages = part.map((index) => this.messages[index] as Outgoing);
      const { requestKey } = this;
      const mark =
        requestKey === undefined
          ? undefined
          : (count: number) => requestMark(requestKey, part[0] as number, count);
      let reached = false;
      const operation = (): Sent[] => {
        reached = true;
        const sent = placer.append(this.topic, messages, !this.#atomic, mark);
        if (done + sent.length === indexes.length) onPlaced?.();
        return sent;
      };
      try {
        const writing = journal.store.write(
          "send",
          operation,
          messages.map(({ draft }) => draft),
          this.#backlogBytes > 0,
        );
        // The writer keeps the order from here on.
        if (this.isOneWrite) onPlaced?.();
        for (const sent of await writing) results[indexes[done++] as number] = sent;
      } catch (error) {
        if (this.#atomic || !(error instanceof BrokerError)) throw error;
        // A fault of the message is its own. One of the store meets all that are left. So does any fault of a
        // single write: a second would be out of turn, with bodies that the sender may have reused.
        const own = !this.isOneWrite && ((reached && error.status < 500) || error.code === "quota_exceeded");
        for (const index of indexes.slice(done, own ? done + 1 : undefined)) results[index] = error;
        done = own ? done + 1 : indexes.length;
      }
    }
    for (const [index, twin] of this.#twins) {
      const first = results[twin] as Result;
      results[index] = first instanceof BrokerError ? first : markRepeat({ ...first });
    }
    return results as Result[];
  }

  /** As many as surely fit a segment together, and at least one. */
  #partFrom(indexes: readonly number[], from: number): number[] {
    let to = from;
    for (let bytes = 0; to < indexes.length; to++) {
      const index = indexes[to] as number;
      const { draft } = this.messages[index] as Outgoing;
      bytes += draft.bodyBytes + draft.propertiesBytes + RECORD_OVERHEAD_BYTES;
      if (to > from && (bytes > this.#partBytes || this.#skipsKeyless(indexes[to - 1] as number, index)))
        break;
    }
    return indexes.slice(from, to);
  }

  /** A request's mark counts keyless messages from its first, so one that an earlier try stored ends a part. */
  #skipsKeyless(after: number, before: number): boolean {
    if (before === after + 1) return false;
    return this.messages
      .slice(after + 1, before)
      .some((each) => !(each instanceof BrokerError) && each.idempotencyKey === undefined);
  }
}

/** Whether the messages fit one write, and none has anything for which it alone could be refused there. */
function standTogether(messages: readonly (Outgoing | BrokerError)[], partBytes: number): boolean {
  let bytes = 0;
  for (const message of messages) {
    if (message instanceof BrokerError || message.prepare) return false;
    const { draft, queueId, delayMs, atMs, idempotencyKey } = message;
    if ((queueId ?? delayMs ?? atMs ?? idempotencyKey) !== undefined) return false;
    bytes += draft.bodyBytes + draft.propertiesBytes + RECORD_OVERHEAD_BYTES;
  }
  return bytes <= partBytes;
}
