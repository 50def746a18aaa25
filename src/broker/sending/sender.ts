import { checkOptions, invalid } from "../../api/arguments.ts";
import { batchTooLarge, LIMITS } from "../../api/limits.ts";
import type { BatchMessage, BatchOptions, Body, SendOptions, Sent } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Journal } from "../journal.ts";
import { BATCH_MEMBERS, type Outgoing, outgoingOf, SEND_OPTIONS } from "./outgoing.ts";
import { Placer, type PlacerParts } from "./placer.ts";
import { type Result, Submission } from "./submission.ts";

const BATCH_OPTIONS: ReadonlySet<string> = new Set(["requestKey", "retry"]);
const REQUEST_KEY = /^[\w-]{8,64}$/;
const RETRIES_REMEMBERED = 10_000;

/** Takes messages in. Sends to one topic are stored in the order they were made, whatever each must look up first. */
export class Sender {
  readonly #journal: Journal;
  readonly #placer: Placer;
  readonly #windowMs: number;
  /** The most that goes into one write, of messages that need not stay together. */
  readonly #partBytes: number;
  /** The topics that have a send looking something up, and those behind it. */
  readonly #lines = new KeyedPool((_topic: string) => new Mutex());
  /** Keys whose records may be appended and not yet visible, each with the end of its send. */
  readonly #underWay = new Map<string, Promise<unknown>>();
  /** A request's first try can arrive after its second. */
  readonly #retried = new Set<string>();

  constructor(parts: PlacerParts, dedupWindowMs: number) {
    this.#journal = parts.journal;
    this.#placer = new Placer(parts);
    this.#windowMs = dedupWindowMs;
    this.#partBytes = parts.journal.store.log.largestAppendBytes / 4;
  }

  /** Not `async`, which would add a promise to every send. */
  send(name: string, body: Body, options?: SendOptions): Promise<Sent> {
    try {
      const message = outgoingOf(body, options, SEND_OPTIONS, this.#journal.store.clock);
      if (message.idempotencyKey === undefined && this.#isClear(name)) {
        return this.#journal.store.write("send", () => this.#appendOne(name, message), message.draft);
      }
      return this.#submit(new Submission(name, [message], true, this.#partBytes)).then(
        ([sent]) => sent as Sent,
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** With `atomic`, the first refusal is thrown, and no result is an error. */
  async sendMany(
    name: string,
    messages: readonly BatchMessage[],
    atomic: boolean,
    options: BatchOptions = {},
  ): Promise<Result[]> {
    checkOptions(options, BATCH_OPTIONS);
    const { requestKey, retry } = options;
    if (requestKey !== undefined && !(typeof requestKey === "string" && REQUEST_KEY.test(requestKey))) {
      throw invalid(`requestKey is ${quote(requestKey)}`, "use 8 to 64 of A-Z a-z 0-9 _ -, chosen at random");
    }
    checkBatchLength(messages);
    let bytes = 0;
    // Spread first, since `map` would pass over the holes of a sparse array.
    const outgoing = [...messages].map((message, index) => {
      const checked = this.#member(message, index, atomic);
      if (!(checked instanceof BrokerError)) bytes += checked.draft.bodyBytes + checked.draft.propertiesBytes;
      if (bytes > LIMITS.batchBytes) throw batchTooLarge();
      return checked;
    });
    if (requestKey !== undefined && retry) {
      this.#retried.add(requestKey);
      if (this.#retried.size > RETRIES_REMEMBERED)
        this.#retried.delete(this.#retried.values().next().value as string);
    }
    return this.#submit(new Submission(name, outgoing, atomic, this.#partBytes, requestKey));
  }

  /** Resolves once every send that was made before has reached the writer. */
  async drain(): Promise<void> {
    await Promise.all(Array.from(this.#lines, ([, line]) => line.run(() => {})));
  }

  #isClear(name: string): boolean {
    return this.#lines.size === 0 || !this.#lines.get(name);
  }

  #appendOne(name: string, message: Outgoing): Sent {
    const topic = this.#journal.state.topics.find(name);
    const waits = message.delayMs !== undefined || message.atMs !== undefined || message.prepare;
    if (topic && !waits) return this.#placer.appendPlain(topic, message.draft, message.queueId);
    return this.#placer.append(name, [message], false)[0] as Sent;
  }

  #submit(submission: Submission): Promise<Result[]> {
    const { topic, requestKey, idempotencyKeys, isOneWrite } = submission;
    const isRetry = requestKey !== undefined && this.#retried.has(requestKey);
    const keys = idempotencyKeys.map((key) => `${topic} ${key}`).concat(requestKey ?? []);
    if (isOneWrite && !isRetry && idempotencyKeys.length === 0 && this.#isClear(topic))
      return this.#write(submission, keys);
    const { backlog } = this.#journal.store;
    submission.joinBacklog(backlog);
    const line = this.#lines.getOrCreate(topic);
    return new Promise<Result[]>((resolve, reject) => {
      const takeTurn = async (): Promise<void> => {
        const earlier = keys.flatMap((key) => this.#underWay.get(key) ?? []);
        if (earlier.length > 0) await Promise.all(earlier);
        // A write in doubt cannot be found while this lasts, and it could end between the search and the write.
        const refusal = this.#journal.store.replicationRefusal;
        if (refusal) throw refusal;
        if (requestKey !== undefined && this.#retried.has(requestKey))
          await submission.findEarlierTries(this.#journal);
        if (idempotencyKeys.length > 0) await submission.findRepeats(this.#journal, this.#windowMs);
        await new Promise<void>((endTurn) =>
          this.#write(submission, keys, endTurn).then(resolve, reject).finally(endTurn),
        );
      };
      line
        .run(takeTurn)
        .catch(reject)
        .then(() => line.isIdle && this.#lines.remove(topic));
    }).finally(() => submission.leaveBacklog(backlog));
  }

  #write(submission: Submission, keys: readonly string[], onPlaced?: () => void): Promise<Result[]> {
    const writing = submission.write(this.#journal, this.#placer, onPlaced);
    if (keys.length === 0) return writing;
    const forget = (): void => {
      for (const key of keys) this.#underWay.delete(key);
    };
    const ended = writing.then(forget, forget);
    for (const key of keys) this.#underWay.set(key, ended);
    return writing;
  }

  #member(message: BatchMessage, index: number, atomic: boolean): Outgoing | BrokerError {
    try {
      if (typeof message !== "object" || message?.body === undefined) {
        throw invalid(`It is ${quote(message)}, with no body`, "write it as { body: ... }");
      }
      return outgoingOf(message.body, message, BATCH_MEMBERS, this.#journal.store.clock);
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      if (!atomic) return error;
      const problem = `Message ${index} of the batch: ${error.message}`;
      throw new BrokerError(error.code, { problem, details: { ...error.details, index } });
    }
  }
}

function checkBatchLength(messages: readonly BatchMessage[]): void {
  if (!Array.isArray(messages) || messages.length === 0) {
    throw invalid("The batch has no messages", "pass an array with at least one, as in [{ body: 'text' }]");
  }
  if (messages.length > LIMITS.batchMessages) {
    throw new BrokerError("too_large", {
      problem: `The batch has ${messages.length} messages, and the limit is ${LIMITS.batchMessages}`,
      remedy: "send it as several batches",
    });
  }
}
