import { checkList, checkOptions, checkText, invalid } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import { isSystemTopic } from "../../api/names.ts";
import { keysOf, PROPERTY } from "../../api/record/properties.ts";
import type { EraseSelection } from "../../api/types.ts";
import { nextTurn } from "../../runtime/clock.ts";
import { MIB } from "../../runtime/units.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, isBookkeepingTopic, isControlTopic, ownerOf } from "../../store/format/topics.ts";
import { ARCHIVE_FORMAT } from "../../store/format/version.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { OffsetRanges } from "../../store/queues/offset-ranges.ts";
import { MOST_ERASED_RANGES } from "../../store/retention/policy.ts";
import { destinationOf } from "../deferred/parked.ts";
import { tally } from "../deferred/timer-records.ts";
import { type ForgetEvent, positionOf, withPriority } from "../groups/events.ts";
import { keptPositionOf } from "../groups/groups.ts";
import { allReportsOn } from "../groups/reports.ts";
import { keyNameOf, priorityOf } from "../groups/sources.ts";
import type { Entry } from "../journal.ts";
import type { Hider } from "./hider.ts";
import type { KeeperParts } from "./keeper.ts";

const SELECTION_OPTIONS: ReadonlySet<string> = new Set(["ids", "key", "orderKey"]);
const PAGE = { limit: 1000, maxBytes: MIB, includesHidden: true };
const HIDDEN_TOO = { includesHidden: true };
/** The properties in which a record outside its topic names that topic: keelmq's own, and RocketMQ's two. */
const HOMES = [PROPERTY.topic, "REAL_TOPIC", "RETRY_TOPIC"];

/** Erases messages: every record of them is hidden at once, and marked for the cleaner to remove. */
export class Eraser {
  readonly #parts: KeeperParts;

  constructor(parts: KeeperParts) {
    this.#parts = parts;
  }

  /** Resolves to how many there were, not counting those that had expired or been cancelled. */
  async erase(name: string, given: EraseSelection, stopping: AbortSignal): Promise<number> {
    const { store, state, journal, losses, expirer, polls } = this.#parts;
    const selection = checkSelection(given);
    state.topics.get(name, "check the name");
    await store.format.require(ARCHIVE_FORMAT, "Erasing messages");
    await losses.writeOff();
    const erased = new Set<string>();
    // Parked records go first. One that is delivered meanwhile leaves a copy in its queue, which the second pass finds.
    for (const isInTopic of [false, true]) {
      await store.acknowledge();
      for await (const records of inBatches(this.#find(name, selection, isInTopic), journal.batchBytes)) {
        // Before, since after a crash only the message leads to them. After, since a job may have ended meanwhile.
        await this.#eraseReports(name, records);
        const ids = await expirer.withHider(name, (hider) => this.#eraseBatch(name, records, hider));
        await this.#eraseReports(name, records);
        for (const id of ids) erased.add(id);
        if (store.queues.erasedRanges > MOST_ERASED_RANGES) await store.clean(stopping);
        stopping.throwIfAborted();
      }
    }
    // The next clean scrubs even if none was found: a cancelled timer or a salvaged tail cannot be searched.
    if (erased.size === 0)
      await journal.write(() => journal.record({ type: "erase", topic: name, queue: 0, offsets: [] }));
    // Even under `async`: a power cut must not bring them back.
    await store.flush();
    polls.wake(name);
    return erased.size;
  }

  async *#find(
    name: string,
    { ids, key, orderKey }: EraseSelection,
    isInTopic: boolean,
  ): AsyncGenerator<StoredRecord> {
    const { finder, queues, reader } = this.#parts.store;
    const isChosen = ({ topic, properties }: StoredRecord): boolean =>
      isInTopic
        ? topic === name
        : isOutsideTopics(topic) && HOMES.some((home) => properties.get(home) === name);
    if (ids) {
      // Ours are in upper case, but one that a RocketMQ client chose may not be.
      for (const id of new Set(ids.flatMap((each) => [each, each.toUpperCase()])))
        for await (const record of finder.byId(id, HIDDEN_TOO)) if (isChosen(record)) yield record;
    } else if (isInTopic)
      yield* key === undefined
        ? finder.byOrderKey(name, orderKey as string, HIDDEN_TOO)
        : finder.byKey(name, key, HIDDEN_TOO);
    else {
      // The index lacks the keys of most parked records.
      const hasKey = (record: StoredRecord): boolean =>
        key === undefined ? record.orderKey === orderKey : keysOf(record.properties).includes(key);
      for (const queue of [...queues].filter(({ topic }) => isOutsideTopics(topic) && topic !== name)) {
        for (let offset = 0, end = queue.maxOffset; offset < end; await nextTurn()) {
          const page = await reader.read(queue, offset, { ...PAGE, end });
          yield* page.records.filter((record) => hasKey(record) && isChosen(record));
          offset = page.nextOffset;
        }
      }
    }
  }

  /** For records of one queue. Gives the ids of the topic's messages that were still to be had. */
  async #eraseBatch(name: string, records: readonly StoredRecord[], hider: Hider): Promise<string[]> {
    const { store, journal, timers } = this.#parts;
    const { topic, queueId } = records[0] as StoredRecord;
    const queue = store.queues.of(topic, queueId);
    const erase = async (): Promise<string[]> => {
      const live = new Set<StoredRecord>();
      for (const record of records) if (await this.#isLive(record)) live.add(record);
      if (topic === name) for (const record of records) await this.#keepOlderHidden(queue, record, hider);
      return journal.write(() => {
        const fresh = records.filter(({ queueOffset }) => !queue.visibility.erased.has(queueOffset));
        if (fresh.length === 0) return [];
        const offsets = fresh.map(({ queueOffset }) => queueOffset);
        const ended = fresh.filter((record) => live.has(record));
        journal.append([
          journal.entryOf({ type: "erase", topic, queue: queueId, offsets }),
          ...this.#endings(fresh, ended),
        ]);
        return ended.filter((record) => journal.topicOf(record)?.name === name).map(({ id }) => id);
      });
    };
    return topic === CONTROL_TOPIC.timer ? timers.whileNoneFires(erase) : erase();
  }

  /** A job's result or progress may quote its message. */
  async #eraseReports(name: string, records: readonly StoredRecord[]): Promise<void> {
    const { store, journal } = this.#parts;
    const offsets: number[] = [];
    for (const { topic, queueId, queueOffset, properties } of records) {
      if (topic !== name && topic !== CONTROL_TOPIC.kept) continue;
      const position =
        topic === name ? positionOf(queueId, queueOffset) : keptPositionOf(properties).position;
      for await (const report of allReportsOn(store, name, position)) offsets.push(report.queueOffset);
    }
    while (offsets.length > 0) {
      const event = {
        type: "erase",
        topic: CONTROL_TOPIC.report,
        queue: 0,
        offsets: offsets.splice(0, journal.positionsPerEvent),
      } as const;
      await journal.write(() => journal.record(event));
    }
  }

  async #isLive(record: StoredRecord): Promise<boolean> {
    const { store, state, timers, journal } = this.#parts;
    const { topic, logOffset } = record;
    if (topic === CONTROL_TOPIC.timer) return timers.isPending(record);
    if (topic === CONTROL_TOPIC.prepared)
      return state.transactions.open.get(record.id)?.logOffset === logOffset;
    return journal.isHeld(record) || (!isControlTopic(topic) && store.reader.isVisible(record));
  }

  /** The events that make the state let go of the records. */
  #endings(records: readonly StoredRecord[], live: readonly StoredRecord[]): Entry[] {
    const { state, journal } = this.#parts;
    const { topic } = records[0] as StoredRecord;
    if (topic === CONTROL_TOPIC.timer)
      return [journal.entryOf({ type: "timers-dropped", ...tally(this.#parts, live) })];
    if (topic === CONTROL_TOPIC.prepared) {
      const open = live.filter(({ id }) => state.transactions.open.has(id));
      return open.map(({ id }) => journal.ending({ type: "transaction-ended", id }, id, "rolled back"));
    }
    const isKept = topic === CONTROL_TOPIC.kept;
    const messages = (isKept ? live : records).map((record): ForgetEvent["messages"][number] =>
      isKept
        ? [keptPositionOf(record.properties).position]
        : withPriority(
            [
              positionOf(record.queueId, record.queueOffset),
              keyNameOf(record) ?? null,
              record.properties.get(PROPERTY.tag) ?? null,
            ] as const,
            priorityOf(record),
          ),
    );
    const home = isKept ? destinationOf((records[0] as StoredRecord).properties).topic : topic;
    return [journal.entryOf({ type: "forget", topic: home, messages })];
  }

  /** A key's older messages are hidden by its newest, and would show again once that is gone. */
  async #keepOlderHidden(
    { visibility }: ConsumeQueue,
    { topic, orderKey, logOffset }: StoredRecord,
    hider: Hider,
  ): Promise<void> {
    const { finder, queues } = this.#parts.store;
    const [below = 0, supersededBelow = 0] = visibility.compaction ?? [];
    if (orderKey === undefined || logOffset >= supersededBelow) return;
    const older: number[][] = [];
    for await (const record of finder.byOrderKey(topic, orderKey, {
      ...HIDDEN_TOO,
      newestFirst: true,
      to: supersededBelow,
    })) {
      if (record.logOffset > logOffset) return;
      if (record.logOffset >= Math.min(below, logOffset)) continue;
      older[record.queueId] ??= [];
      older[record.queueId]?.push(record.queueOffset);
    }
    for (const [queueId, offsets] of older.entries())
      if (offsets) await hider.keepHidden(queues.of(topic, queueId), OffsetRanges.ofOffsets(offsets));
  }
}

/** The topics in which a message's records lie while it waits, or after it has failed. */
function isOutsideTopics(topic: string): boolean {
  if (isControlTopic(topic))
    return topic !== CONTROL_TOPIC.broker && topic !== CONTROL_TOPIC.report && !isBookkeepingTopic(topic);
  return isSystemTopic(topic) || ownerOf(topic) !== undefined;
}

function checkSelection(selection: EraseSelection): EraseSelection {
  checkOptions(selection, SELECTION_OPTIONS);
  const { ids, key, orderKey } = selection;
  if ([ids, key, orderKey].filter((each) => each !== undefined).length !== 1)
    throw invalid(
      "It is not clear what to erase",
      "give one of ids, key and orderKey; to remove every message, purge the topic",
    );
  if (ids !== undefined)
    return { ids: checkList("ids", ids, LIMITS.batchMessages).map((id) => checkText("An id", id)) };
  return key === undefined
    ? { orderKey: checkText("orderKey", orderKey as string) }
    : { key: checkText("key", key) };
}

/** Runs of one queue's records. Their events are smaller than they are, so `batchBytes` bounds both. */
async function* inBatches(
  records: AsyncIterable<StoredRecord>,
  batchBytes: number,
): AsyncGenerator<StoredRecord[]> {
  const batches = new Map<string, StoredRecord[]>();
  let bytes = 0;
  for await (const record of records) {
    if (bytes + record.size > batchBytes) {
      yield* batches.values();
      batches.clear();
      bytes = 0;
    }
    const queue = `${record.topic} ${record.queueId}`;
    if (!batches.has(queue)) batches.set(queue, []);
    batches.get(queue)?.push(record);
    bytes += record.size;
  }
  yield* batches.values();
}
