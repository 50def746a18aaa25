import { checkOptions, checkToggle, inBatch, invalid } from "../../api/arguments.ts";
import { batchTooLarge, checkBatchCount, LIMITS } from "../../api/limits.ts";
import type { BatchMessage, BatchOptions, Body, SendOptions, Sent } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { ATTACHMENT_FORMAT, JOBS_FORMAT } from "../../store/format/version.ts";
import type { Expirer } from "../retention/expirer.ts";
import { Appender, type AppenderParts } from "./appender.ts";
import { hasAttachment } from "./attachment.ts";
import { FrameDrafts } from "./frame-drafts.ts";
import { BATCH_MEMBERS, checkIdempotencyKey, type Outgoing, outgoingOf, SEND_OPTIONS } from "./outgoing.ts";
import { nameByIdempotencyKey, type RequestName, requestMark } from "./repeats.ts";
import { isRequestKey, RecentKeys } from "./request-keys.ts";
import type { FrameResults, SentFrame } from "./sent-frame.ts";
import { type Result, Submission } from "./submission.ts";

const BATCH_OPTIONS: ReadonlySet<string> = new Set(["idempotencyKey", "requestKey", "retry", "mustExist"]);

export interface SenderParts extends AppenderParts {
  readonly expirer: Expirer;
}

/** Takes messages in. Sends to one topic are stored in the order they were made, whatever each must look up first. */
export class Sender {
  readonly #core: SenderParts;
  readonly #appender: Appender;
  readonly #dedupWindowMs: number;
  /** Messages that need not be stored together are split into writes of at most this size. */
  readonly #maxWriteBytes: number;
  /** A topic has a lock only while one of its sends is looking something up, or others wait behind such a send. */
  readonly #topicLocks = new KeyedPool((_topic: string) => new Mutex());
  /** Idempotency and request keys whose records a search cannot find yet. Each maps to the end of its send. */
  readonly #keysInFlight = new Map<string, Promise<unknown>>();
  /** The keys of requests that were retried. A first try can arrive after the second, and must then find it. */
  readonly #retried = new RecentKeys();

  constructor(parts: SenderParts, dedupWindowMs: number) {
    this.#core = parts;
    this.#appender = new Appender(parts);
    this.#dedupWindowMs = dedupWindowMs;
    this.#maxWriteBytes = parts.store.log.largestAppendBytes / 4;
  }

  /** Not `async`, which would add a promise to every send. */
  send(topicName: string, body: Body, options?: SendOptions): Promise<Sent> {
    try {
      const message = outgoingOf(body, options, SEND_OPTIONS, this.#core.store.clock);
      if (message.idempotencyKey === undefined && this.#isClear(topicName) && !this.#mustPrepare(message)) {
        return this.#core.store.write("send", () => this.#appendOne(topicName, message), message.draft);
      }
      const terms = { atomic: true, maxWriteBytes: this.#maxWriteBytes };
      return this.#submit(new Submission(topicName, [message], terms)).then(([sent]) => sent as Sent);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** With `atomic`, the first refusal is thrown, and no result is an error. */
  async sendMany(
    topicName: string,
    messages: readonly BatchMessage[],
    atomic: boolean,
    options: BatchOptions = {},
  ): Promise<Result[]> {
    checkOptions(options, BATCH_OPTIONS);
    const { idempotencyKey, requestKey, retry, mustExist } = options;
    if (mustExist !== undefined) checkToggle("mustExist", mustExist);
    if (idempotencyKey !== undefined) checkIdempotencyKey(idempotencyKey);
    if (requestKey !== undefined && !isRequestKey(requestKey)) {
      throw invalid(`requestKey is ${quote(requestKey)}`, "use 8 to 64 of A-Z a-z 0-9 _ -, chosen at random");
    }
    if (!Array.isArray(messages) || messages.length === 0) {
      throw invalid("The batch has no messages", "pass an array with at least one, as in [{ body: 'text' }]");
    }
    checkBatchCount(messages.length);
    let bytes = 0;
    // Spread first, since `map` would pass over the holes of a sparse array.
    const outgoing = [...messages].map((message, index) => {
      const checked = this.#checkMember(message, index, atomic);
      if (!(checked instanceof BrokerError)) bytes += checked.draft.bodyBytes + checked.draft.propertiesBytes;
      if (bytes > LIMITS.batchBytes) throw batchTooLarge();
      return checked;
    });
    if (requestKey !== undefined && retry) this.#retried.add(requestKey);
    let request: RequestName | undefined = requestKey === undefined ? undefined : { key: requestKey };
    // An idempotency key finds earlier tries too, so it takes the request key's place.
    if (idempotencyKey !== undefined)
      request = nameByIdempotencyKey(topicName, idempotencyKey, outgoing, atomic);
    const terms = { atomic, maxWriteBytes: this.#maxWriteBytes, request, mustExist };
    return this.#submit(new Submission(topicName, outgoing, terms));
  }

  /** Like `sendMany`. The first try of plain messages takes a path that makes nothing for each one. */
  sendFrame(
    topicName: string,
    frame: SentFrame,
    atomic: boolean,
    options: BatchOptions,
  ): Promise<FrameResults> {
    const { store, state } = this.#core;
    const { idempotencyKey, requestKey: key, retry, mustExist } = options;
    const isFirstTry = idempotencyKey === undefined && !retry && isRequestKey(key) && !this.#retried.has(key);
    const mark = isFirstTry && this.#isClear(topicName) && requestMark({ key }, 0, frame.count);
    const drafts = mark && FrameDrafts.of(frame, this.#maxWriteBytes, store.clock, mark);
    if (!drafts || drafts.priorities.some((priority) => this.#lacksFormatFor(priority)))
      return this.sendMany(topicName, frame.messages(), atomic, options);
    const append = (): FrameResults => {
      const topic = mustExist ? state.topics.get(topicName) : state.topics.find(topicName);
      if (topic && drafts.priorities.every((priority) => topic.hasPriority(priority)))
        return this.#appender.appendFrame(topic, drafts);
      const outgoing = frame
        .messages()
        .map((each) => outgoingOf(each.body, each, BATCH_MEMBERS, store.clock));
      return this.#appender.append(topicName, outgoing, false, {
        at: (index, count) => requestMark({ key }, index, count),
      });
    };
    const writing = this.#keepInFlight([key], store.write("send", append, drafts));
    if (atomic) return writing;
    return writing.catch((error: unknown) =>
      error instanceof BrokerError ? Array<Result>(frame.count).fill(error) : Promise.reject(error),
    );
  }

  /** Resolves once every send that was made before has reached the writer. */
  async drain(): Promise<void> {
    await Promise.all(Array.from(this.#topicLocks, ([, lock]) => lock.run(() => {})));
  }

  /** Whether a send may go straight to the writer. One to a topic that has reached its `maxSize` must make room first. */
  #isClear(topicName: string): boolean {
    if (this.#core.state.topics.find(topicName)?.isFull) return false;
    return this.#topicLocks.size === 0 || !this.#topicLocks.get(topicName);
  }

  #wouldBeLate({ delayMs, atMs }: Outgoing): boolean {
    return (delayMs ?? atMs) !== undefined && this.#core.timers.isAheadOfClock;
  }

  #lacksFormatFor(priority: number): boolean {
    return priority > 0 && this.#core.store.format.version < JOBS_FORMAT;
  }

  #mustPrepare(message: Outgoing | BrokerError): boolean {
    if (message instanceof BrokerError) return false;
    return (
      this.#wouldBeLate(message) ||
      this.#lacksFormatFor(message.priority) ||
      (hasAttachment(message.draft) && this.#core.store.format.version < ATTACHMENT_FORMAT)
    );
  }

  async #prepare(messages: readonly Outgoing[]): Promise<void> {
    if (messages.some(({ priority }) => priority > 0))
      await this.#core.store.format.require(JOBS_FORMAT, "A priority");
    if (messages.some(({ draft }) => hasAttachment(draft)))
      await this.#core.store.format.require(ATTACHMENT_FORMAT, "An attachment");
    if (messages.some((message) => this.#wouldBeLate(message))) await this.#core.timers.catchUp();
  }

  #appendOne(topicName: string, message: Outgoing): Sent {
    const topic = this.#core.state.topics.find(topicName);
    const mayBeDeferred = message.delayMs !== undefined || message.atMs !== undefined || message.prepare;
    if (topic?.hasPriority(message.priority) && !mayBeDeferred)
      return this.#appender.appendPlain(topic, message.draft, message.queueId);
    return this.#appender.append(topicName, [message], false)[0] as Sent;
  }

  #mayBeStored(request: RequestName | undefined): boolean {
    return request !== undefined && (request.idempotency !== undefined || this.#retried.has(request.key));
  }

  #submit(submission: Submission): Promise<Result[]> {
    const { topic, request, idempotencyKeys, isOneWrite } = submission;
    const isRetry = this.#mayBeStored(request);
    const keys = idempotencyKeys.map((key) => `${topic} ${key}`).concat(request?.key ?? []);
    const unprepared = submission.messages.filter((message) => this.#mustPrepare(message)) as Outgoing[];
    if (
      isOneWrite &&
      !isRetry &&
      unprepared.length === 0 &&
      idempotencyKeys.length === 0 &&
      this.#isClear(topic)
    )
      return this.#write(submission, keys);
    const { backlog } = this.#core.store;
    submission.joinBacklog(backlog);
    const lock = this.#topicLocks.getOrCreate(topic);
    return new Promise<Result[]>((resolve, reject) => {
      const searchAndWrite = async (): Promise<void> => {
        const earlier = keys.flatMap((key) => this.#keysInFlight.get(key) ?? []);
        if (earlier.length > 0) await Promise.all(earlier);
        if (this.#core.state.topics.find(topic)?.isFull) await this.#core.expirer.makeRoom(topic);
        if (unprepared.length > 0) await this.#prepare(unprepared);
        // While replication is refused, a search misses a write whose outcome is unknown. If the refusal ended
        // between the search and the write, that message would be stored twice. So fail now.
        const refusal = this.#core.store.replicationRefusal;
        if (refusal) throw refusal;
        const windowMs = this.#core.state.topics.find(topic)?.policy.dedupWindow ?? this.#dedupWindowMs;
        if (this.#mayBeStored(request)) await submission.findEarlierTries(this.#core, windowMs);
        if (idempotencyKeys.length > 0) await submission.findRepeats(this.#core, windowMs);
        await new Promise<void>((unlock) =>
          this.#write(submission, keys, unlock).then(resolve, reject).finally(unlock),
        );
      };
      lock
        .run(searchAndWrite)
        .catch(reject)
        .then(() => lock.isIdle && this.#topicLocks.remove(topic));
    }).finally(() => submission.leaveBacklog(backlog));
  }

  #write(submission: Submission, keys: readonly string[], onOrdered?: () => void): Promise<Result[]> {
    return this.#keepInFlight(keys, submission.write(this.#core, this.#appender, onOrdered));
  }

  #keepInFlight<T>(keys: readonly string[], writing: Promise<T>): Promise<T> {
    if (keys.length === 0) return writing;
    const forget = (): void => {
      for (const key of keys) this.#keysInFlight.delete(key);
    };
    const ended = writing.then(forget, forget);
    for (const key of keys) this.#keysInFlight.set(key, ended);
    return writing;
  }

  #checkMember(message: BatchMessage, index: number, atomic: boolean): Outgoing | BrokerError {
    try {
      if (typeof message !== "object" || message?.body === undefined) {
        throw invalid(`It is ${quote(message)}, with no body`, "write it as { body: ... }");
      }
      return outgoingOf(message.body, message, BATCH_MEMBERS, this.#core.store.clock);
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      if (!atomic) return error;
      throw inBatch(error, index);
    }
  }
}
