import { checkInteger, checkOptions, checkText, invalid } from "../../api/arguments.ts";
import { DEFAULT_PAGE_MESSAGES, LIMITS } from "../../api/limits.ts";
import { totalOf, type WatchingRead } from "../../api/topic-watch.ts";
import type { Page } from "../../api/types.ts";
import { type Clock, nextTurn } from "../../runtime/clock.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { type Duration, parseDuration, parseTime } from "../../runtime/units.ts";
import type { RecordPage } from "../../store/log/reader.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import type { Topics } from "../topics/topics.ts";
import type { LongPolls } from "./long-polls.ts";
import { limitPage } from "./page-limit.ts";
import { prepareToTravel, type RawPage } from "./raw-page.ts";
import { StoredMessage } from "./stored-message.ts";

const READ_OPTIONS: ReadonlySet<string> = new Set([
  "queue",
  "offset",
  "since",
  "limit",
  "tag",
  "wait",
  "whileTotal",
  "signal",
]);

export function checkWait(wait: Duration = 0): number {
  const waitMs = parseDuration(wait, "wait");
  if (waitMs > LIMITS.waitMs)
    throw invalid("wait is longer than the limit of 5m", "wait less, and ask again");
  return waitMs;
}

export function checkLimit(limit: number = DEFAULT_PAGE_MESSAGES): number {
  return checkInteger("limit", limit, 1, LIMITS.pageMessages);
}

/** Reads one queue from an offset or a time, and waits for more if asked. */
export class QueueReader {
  readonly #store: MessageStore;
  readonly #topics: Topics;
  readonly #polls: LongPolls;
  readonly #clock: Clock;
  readonly #stopping: AbortSignal;
  /** One send wakes all who wait. If they read at once, each would hold a page before any had passed one on. */
  readonly #wokenReads = new Mutex();

  constructor(store: MessageStore, topics: Topics, polls: LongPolls, stopping: AbortSignal) {
    this.#store = store;
    this.#topics = topics;
    this.#polls = polls;
    this.#clock = store.clock;
    this.#stopping = stopping;
  }

  async read(name: string, options: WatchingRead = {}): Promise<Page> {
    const { records, ...offsets } = await this.#readRecords(name, options, false);
    return limitPage({ messages: records.map((record) => new StoredMessage(name, record)), ...offsets });
  }

  /** For a reader that checks and decodes records itself. It gets messages if some record cannot go as it is. */
  async readRaw(name: string, options: WatchingRead): Promise<RawPage | Page> {
    // A filter must not act on a field that no checksum has covered.
    const page = await this.#readRecords(name, options, (options.tag ?? options.since) === undefined);
    return prepareToTravel(page.records) ? page : this.read(name, { ...options, wait: undefined });
  }

  async #readRecords(name: string, options: WatchingRead, skipsChecksums: boolean): Promise<RawPage> {
    checkOptions(options, READ_OPTIONS);
    const { queue: queueId = 0, tag, whileTotal, signal } = options;
    if (whileTotal !== undefined) checkInteger("whileTotal", whileTotal, 0);
    const deadlineMs = this.#clock.elapsed() + checkWait(options.wait);
    const tags = tag === undefined ? undefined : [checkText("tag", tag)];
    const selection = { limit: checkLimit(options.limit), maxBytes: LIMITS.pageBytes, tags, skipsChecksums };
    const sinceMs = options.since === undefined ? undefined : parseTime(options.since, "since");
    const queue = this.#topics.get(name).queue(checkInteger("queue", queueId, 0));
    let offset = await this.#startOf(queue, options.offset, sinceMs);
    signal?.throwIfAborted();
    const readPage = (): Promise<RecordPage> =>
      this.#store.reader.read(queue, offset, selection).catch((error: unknown) => {
        // Whoever named no offset wants the oldest that is left, even if the cleaner overtook the read.
        if (options.offset !== undefined || !hasCode(error, "offset_expired")) throw error;
        offset = queue.minOffset;
        return readPage();
      });
    for (let wasWoken = false; ; ) {
      if (this.#hasGrown(name, whileTotal))
        return { records: [], nextOffset: offset, minOffset: queue.minOffset, maxOffset: queue.maxOffset };
      const page: RecordPage = await (wasWoken ? this.#wokenReads.run(readPage) : readPage());
      // A time still ahead starts at the queue's end, where earlier messages may yet arrive.
      const records =
        sinceMs === undefined ? page.records : page.records.filter((each) => each.storedAt >= sinceMs);
      offset = page.nextOffset;
      const caughtUp = offset >= queue.maxOffset;
      if (records.length > 0 || (caughtUp && this.#clock.elapsed() >= deadlineMs))
        return { records, nextOffset: offset, minOffset: queue.minOffset, maxOffset: queue.maxOffset };
      this.#checkWanted(signal);
      // Asked again, since another queue may have grown during the read, and would not wake this a second time.
      wasWoken = caughtUp && !this.#hasGrown(name, whileTotal);
      await (wasWoken ? this.#polls.wait(name, deadlineMs, signal) : nextTurn());
      this.#checkWanted(signal);
      this.#topics.get(name);
    }
  }

  #hasGrown(name: string, total: number | undefined): boolean {
    return total !== undefined && total !== totalOf({ queues: this.#topics.get(name).ranges });
  }

  #checkWanted(signal: AbortSignal | undefined): void {
    signal?.throwIfAborted();
    this.#stopping.throwIfAborted();
  }

  #startOf(
    queue: ConsumeQueue,
    offset: number | undefined,
    sinceMs: number | undefined,
  ): number | Promise<number> {
    if (offset === undefined)
      return sinceMs === undefined ? queue.minOffset : this.#store.reader.offsetAt(queue, sinceMs);
    if (sinceMs !== undefined) throw invalid("Both offset and since say where to start", "give one of them");
    const { minOffset, maxOffset } = queue;
    if (checkInteger("offset", offset, 0, undefined, "invalid_offset") <= maxOffset) return offset;
    throw new BrokerError("invalid_offset", {
      problem: `Offset ${offset} is past the end of queue ${queue.queueId} of ${queue.topic}`,
      remedy: `read from ${minOffset} up to ${maxOffset}, where the next message will be`,
      details: { minOffset, maxOffset },
    });
  }
}
