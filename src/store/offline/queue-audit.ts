/** Follows every queue through the log: whether its files agree, and which of its offsets damage has taken. */
import { join } from "node:path";
import { MIB } from "../../runtime/units.ts";
import { withFile } from "../disk/files.ts";
import { decodeControl } from "../format/control.ts";
import type { StoredRecord } from "../format/record.ts";
import { tagCodeOfRecord } from "../format/tag-code.ts";
import { CONTROL_TOPIC, isBookkeepingTopic } from "../format/topics.ts";
import { segmentPath } from "../mapped/segment-names.ts";
import { BlockSums } from "../queues/block-sums.ts";
import type { QueueState } from "../queues/consume-queue.ts";
import { ENTRY, Entries } from "../queues/entries.ts";
import { faultsIn, MISSING } from "../queues/file-check.ts";
import { readSums } from "../queues/sums-file.ts";
import type { Findings, LostOffsets, StoreFault } from "./findings.ts";
import type { StoppedStore } from "./stopped-store.ts";
import type { Damage } from "./walk.ts";

const WIDTH = ENTRY.sizeBytes;
/** Shared among the queues, however many there are. */
const ENTRIES_IN_MEMORY = (16 * MIB) / WIDTH;
const [LEAST_ENTRIES_READ, MOST_ENTRIES_READ] = [16, 16_384];
const NO_ENTRIES = new Entries();

class Cursor {
  readonly topic: string;
  readonly topicBytes: Uint8Array;
  readonly queueId: number;
  /** As the snapshot has it. */
  readonly saved: { next: number; firstLogOffset: number; lastLogOffset: number };
  /** The offset that the next record should have. Undefined while nothing says. */
  next: number | undefined;
  lastLogOffset = -1;
  entries = NO_ENTRIES;
  entriesFrom = 0;
  /** A file that is missing or wrong is reported once. */
  checkFrom = 0;
  /** The offset of its first record in the log. */
  first: number | undefined;
  readonly faults: StoreFault[] = [];

  constructor(
    [topic, queueId, , next, firstLogOffset, lastLogOffset]: QueueState,
    first: number | undefined,
  ) {
    this.topic = topic;
    this.topicBytes = Buffer.from(topic);
    this.queueId = queueId;
    this.saved = { next, firstLogOffset, lastLogOffset };
    this.next = first;
  }
}

export class QueueAudit {
  readonly #store: StoppedStore;
  readonly #findings: Findings;
  readonly #damage: readonly Damage[];
  readonly #cursors = new Map<string, Cursor>();
  readonly #lost: LostOffsets[] = [];
  readonly #entriesPerFile: number;
  readonly #entriesPerRead: number;
  /** Topics deleted since the snapshot. Their files may have gone, and a start does not look at them. */
  readonly #deleted = new Set<string>();
  #missingFiles = 0;
  #last: Cursor | undefined;

  /** `damage` grows as the walk goes on. */
  constructor(store: StoppedStore, damage: readonly Damage[], findings: Findings) {
    const { queues = [], queueFileBytes = 0 } = store.survey.snapshot ?? {};
    this.#store = store;
    this.#damage = damage;
    this.#findings = findings;
    this.#entriesPerFile = queueFileBytes / WIDTH;
    const share = Math.floor(ENTRIES_IN_MEMORY / queues.length);
    this.#entriesPerRead = Math.max(LEAST_ENTRIES_READ, Math.min(MOST_ENTRIES_READ, share));
    for (const state of queues) this.#cursors.set(`${state[0]}/${state[1]}`, new Cursor(state, state[2]));
  }

  nextOffset(topic: string, queueId: number): number {
    return this.#cursors.get(`${topic}/${queueId}`)?.next ?? 0;
  }

  async add(records: readonly StoredRecord[]): Promise<void> {
    const { derivedFilesTrusted } = this.#store.survey;
    const lastDamageAt = this.#damage.at(-1)?.offset ?? -1;
    for (const record of records) {
      if (!record.isQueued) continue;
      const cursor = this.#cursorOf(record);
      const { queueOffset, logOffset } = record;
      if (cursor.topic === CONTROL_TOPIC.broker) this.#noteDeletion(record);
      const { saved, next = queueOffset } = cursor;
      // Its topic was deleted, or RocketMQ gave its offset to two records.
      if (queueOffset < next || logOffset < saved.firstLogOffset) continue;
      if (queueOffset > next && lastDamageAt > cursor.lastLogOffset) this.#lose(cursor, next, queueOffset);
      cursor.first ??= queueOffset;
      cursor.next = queueOffset + 1;
      cursor.lastLogOffset = logOffset;
      if (!derivedFilesTrusted || queueOffset >= saved.next || queueOffset < cursor.checkFrom) continue;
      const isLoaded = queueOffset < cursor.entriesFrom + cursor.entries.count;
      if (isLoaded || (await this.#read(cursor, queueOffset))) this.#compare(cursor, record);
    }
  }

  /** Reports the entries that disagree with the log from its `start` on, and the files that the broker would mend. */
  async checkFiles(start: number): Promise<void> {
    const { view: disk, paths, survey } = this.#store;
    const { queues = [], queueFileBytes: fileBytes = 0 } = survey.snapshot ?? {};
    const saved = await readSums(disk, paths.queueSums, queues);
    if (typeof saved === "string")
      this.#findings.notes.push(`${paths.queueSums} is ${saved}. The next start builds the queues again.`);
    for (const sums of typeof saved === "string" ? [] : saved) {
      const cursor = this.#cursors.get(`${sums.topic}/${sums.queueId}`);
      if (cursor?.first === undefined) continue;
      const location = { disk, fileBytes, directory: join(paths.queues, sums.topic, String(sums.queueId)) };
      const from = Math.max(cursor.first, sums.from);
      for await (const fault of faultsIn(location, new BlockSums(fileBytes, sums), from, cursor.saved.next)) {
        if (fault.reason !== MISSING && !cursor.faults.some(({ file }) => file === fault.file))
          cursor.faults.push({ kind: "queue", ...fault });
      }
    }
    for (const { topic, faults } of this.#cursors.values()) {
      if (!this.#deleted.has(topic))
        this.#findings.faults.push(...faults.filter(({ logOffset = start }) => logOffset >= start));
    }
  }

  /** Gives the lost offsets that a later record or the snapshot shows. */
  finish(): LostOffsets[] {
    for (const cursor of this.#cursors.values()) {
      const { saved, next = 0 } = cursor;
      const hit = ({ offset, to }: Damage): boolean =>
        to > cursor.lastLogOffset && offset <= saved.lastLogOffset;
      if (next < saved.next && this.#damage.some(hit)) this.#lose(cursor, next, saved.next);
    }
    if (this.#missingFiles > 0)
      this.#findings.notes.push(`Queue files missing: ${this.#missingFiles}. The broker writes them again.`);
    return this.#lost;
  }

  #noteDeletion({ body, logOffset }: StoredRecord): void {
    if (logOffset < (this.#store.survey.snapshot?.at ?? Number.POSITIVE_INFINITY)) return;
    const { type, name } = decodeControl<{ type: string; name: string }>(body, logOffset);
    if (type === "topic-deleted") this.#deleted.add(name);
  }

  #lose({ topic, queueId, saved }: Cursor, first: number, to: number): void {
    // The snapshot has what the events before it did.
    const from = topic === CONTROL_TOPIC.broker ? Math.max(first, saved.next) : first;
    if (from < to && !isBookkeepingTopic(topic)) this.#lost.push({ topic, queue: queueId, from, to });
  }

  #cursorOf(record: StoredRecord): Cursor {
    const { queueId } = record;
    if (this.#last?.queueId === queueId && record.hasTopic(this.#last.topicBytes)) return this.#last;
    const { topic } = record;
    const { segments, snapshot } = this.#store.survey;
    const key = `${topic}/${queueId}`;
    this.#last =
      this.#cursors.get(key) ??
      new Cursor([topic, queueId, 0, 0, -1, -1], snapshot || segments.start === 0 ? 0 : undefined);
    this.#cursors.set(key, this.#last);
    return this.#last;
  }

  #positionOf(
    { topic, queueId }: Cursor,
    offset: number,
  ): { file: string; position: number; fileEnd: number } {
    const first = offset - (offset % this.#entriesPerFile);
    const file = segmentPath(join(this.#store.paths.queues, topic, String(queueId)), first * WIDTH);
    return { file, position: (offset - first) * WIDTH, fileEnd: first + this.#entriesPerFile };
  }

  /** False if the file is missing. */
  async #read(cursor: Cursor, offset: number): Promise<boolean> {
    const { view } = this.#store;
    const { file, position, fileEnd } = this.#positionOf(cursor, offset);
    if (!(await view.stat(file))) {
      this.#missingFiles++;
      cursor.checkFrom = fileEnd;
      return false;
    }
    const count = Math.min(this.#entriesPerRead, fileEnd - offset, cursor.saved.next - offset);
    const bytes = new Uint8Array(count * WIDTH);
    await withFile(view, file, "read", (opened) => opened.read(bytes, position));
    cursor.entries = new Entries(bytes);
    cursor.entriesFrom = offset;
    return true;
  }

  #compare(cursor: Cursor, record: StoredRecord): void {
    const { entries, topic } = cursor;
    const { queueOffset, logOffset } = record;
    const index = queueOffset - cursor.entriesFrom;
    const agrees =
      entries.logOffset(index) === logOffset &&
      entries.recordBytes(index) === record.size &&
      entries.tagCode(index) === tagCodeOfRecord(record, topic);
    if (agrees) return;
    const { file, position, fileEnd } = this.#positionOf(cursor, queueOffset);
    const reason = `the entry for offset ${queueOffset} does not match its record`;
    cursor.faults.push({ kind: "queue", file, position, logOffset, reason });
    cursor.checkFrom = fileEnd;
  }
}
