import { LIMITS } from "../../api/limits.ts";
import { HEADER } from "../../api/record/fields.ts";
import { ID_PREFIX_DIGITS } from "../../api/record/ids.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import { copyOf, destinationOf } from "../../broker/deferred/parked.ts";
import type { Core, Journal } from "../../broker/journal.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { type Destination, Draft, RecordEncoder } from "../../store/format/encoder.ts";
import { type Host, type StoredRecord, SYS_FLAG } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { memoryOf } from "../../store/mapped/write-buffers.ts";
import type { MessageStore } from "../../store/message-store.ts";

export type { Host, StoredRecord };

/** Only for drafts that have an id already. */
const encoder = new RecordEncoder("0".repeat(ID_PREFIX_DIGITS));

/** Finds records by what RocketMQ's clients know of them. */
export class Records {
  readonly #store: MessageStore;
  readonly #journal: Journal;

  constructor({ store, journal }: Core) {
    this.#store = store;
    this.#journal = journal;
  }

  /** The record that starts at a log offset, which anyone can make up. */
  at(logOffset: number): Promise<StoredRecord | undefined> {
    return this.#store.finder.probe(logOffset).catch((error: unknown) => {
      // What only looks like a header.
      if (hasCode(error, "store_damaged")) return undefined;
      throw error;
    });
  }

  /** A message by the offset in its id, with its topic. One that waits looks as it will once it is delivered. */
  async view(logOffset: number): Promise<{ topic: string; bytes: Uint8Array } | undefined> {
    const record = await this.at(logOffset);
    const topic = record && this.#journal.topicOf(record)?.name;
    if (!record || topic === undefined) return undefined;
    if (record.topic === topic) return { topic, bytes: bytesOf(record) };
    return record.topic === CONTROL_TOPIC.kept ? undefined : { topic, bytes: unparked(record, {}) };
  }

  /** The newest that have a key or an id, as RocketMQ indexes both. */
  async withKey(
    topic: string,
    key: string,
    { sinceMs, untilMs, limit }: { sinceMs: number; untilMs: number; limit: number },
  ): Promise<StoredRecord[]> {
    const { finder } = this.#store;
    const from = this.#store.segmentSince(sinceMs) ?? 0;
    const found: StoredRecord[] = [];
    let bytes = 0;
    for (const records of [finder.byKey(topic, key, from), finder.byId(key)]) {
      for await (const record of records) {
        if (record.storedAt > untilMs) break;
        if (record.topic !== topic || record.storedAt < sinceMs) continue;
        if (found.some(({ logOffset }) => logOffset === record.logOffset)) continue;
        found.push(record);
        bytes += record.size;
        while (found.length > limit || bytes > LIMITS.pageBytes) bytes -= found.shift()?.size ?? 0;
      }
    }
    return found;
  }

  /** The store time of the message at an offset, or 0 if there is none. */
  async timeAt(topic: string, queueId: number, offset: number): Promise<number> {
    const { queues, reader } = this.#store;
    const queue = queues.find(topic, queueId);
    if (!queue || offset < queue.minOffset || offset >= queue.maxOffset) return 0;
    return (await reader.read(queue, offset, { limit: 1, maxBytes: 0 })).records[0]?.storedAt ?? 0;
  }

  async earliestTime(): Promise<number> {
    const { reader, log, queues } = this.#store;
    let earliest = (await reader.probe(log.start))?.storedAt ?? -1;
    for (const queue of [...queues].filter(({ minOffset, logMinOffset }) => minOffset < logMinOffset))
      earliest = Math.min(earliest, (await reader.firstStored(queue, queue.minOffset))?.storedAt ?? earliest);
    return earliest;
  }

  /** The first message stored at or after a time, or the queue's end. */
  async offsetAt(topic: string, queueId: number, timeMs: number): Promise<number> {
    const { queues, reader } = this.#store;
    const queue = queues.find(topic, queueId);
    return queue ? reader.offsetAt(queue, timeMs) : 0;
  }
}

export function noRecordAt(logOffset: number): BrokerError {
  return new BrokerError("message_not_found", {
    problem: `No message starts at log offset ${logOffset}`,
    remedy: "check the id; a message also goes when it expires or its topic is deleted",
  });
}

/** A parked record, encoded again under the topic and the queue that it is bound for. */
export function unparked(record: StoredRecord, added: Record<string, string>): Uint8Array {
  const { topic, queueId } = destinationOf(record.properties);
  return encodedAgain(record, { topic, queueId, queueOffset: 0 }, added);
}

/** A record as RocketMQ's clients get it. They would take an attachment for part of the body. */
export function bytesOf(record: StoredRecord): Uint8Array {
  return record.attachmentBytes === undefined ? record.bytes : encodedAgain(record, record, {});
}

function encodedAgain(
  record: StoredRecord,
  { topic, queueId, queueOffset }: Pick<StoredRecord, "topic" | "queueId" | "queueOffset">,
  added: Record<string, string>,
): Uint8Array {
  const to: Destination = { topicBytes: Buffer.from(topic), queueId };
  const { properties, origin } = copyOf(record, added);
  const kept = new Map(properties);
  kept.delete(PROPERTY.attachment);
  const draft = new Draft(record.sentBody, kept, origin);
  draft.logOffset = record.logOffset;
  draft.queueOffset = queueOffset;
  draft.size = draft.sizeUnder(topic.length);
  const memory = memoryOf(Buffer.alloc(draft.size));
  encoder.encode(memory, 0, draft, to, record.storedAt, 0);
  return memory.bytes;
}

/**
 * The records' bytes as a reply's body, with neighbours in one piece. A message that came by HTTP names no
 * store host, and gets `host` in this copy, so that its offset message id leads back here.
 */
export function bodyOf(records: readonly Uint8Array[], host: Host): Uint8Array[] {
  const pieces: Uint8Array[] = [];
  let run: { view: DataView; from: number; to: number } | undefined;
  const endRun = (): void => {
    if (run) pieces.push(new Uint8Array(run.view.buffer, run.from, run.to - run.from));
  };
  for (const bytes of records) {
    const at = bytes.byteOffset;
    if (run?.view.buffer !== bytes.buffer || run.to !== at) {
      endRun();
      run = { view: new DataView(bytes.buffer), from: at, to: at };
    }
    run.to += bytes.length;
    const isIpv4 = !(
      run.view.getInt32(at + HEADER.at.sysFlag) &
      (SYS_FLAG.bornHostIpv6 | SYS_FLAG.storeHostIpv6)
    );
    const portAt = at + HEADER.at.storeHost + host.address.length;
    if (isIpv4 && run.view.getInt32(portAt) === 0) {
      bytes.set(host.address, HEADER.at.storeHost);
      run.view.setInt32(portAt, host.port);
    }
  }
  endRun();
  return pieces;
}
