import { HEADER } from "../../api/record/fields.ts";
import { type Catalog, changedCatalog, EMPTY_CATALOG } from "../archive/catalog.ts";
import { withFile } from "../disk/files.ts";
import { decodeControl, type StoreEvent } from "../format/control.ts";
import type { StoredRecord } from "../format/record.ts";
import { CONTROL_TOPIC } from "../format/topics.ts";
import { type Fault, type IsForeign, LogScanner } from "../log/scanner.ts";
import { locate } from "../mapped/segment-names.ts";
import { foreignTest } from "../recovery/survey.ts";
import { isDamage } from "../recovery/tail.ts";
import { smallestFillerBytes } from "./filler.ts";
import type { StoppedStore } from "./stopped-store.ts";

const STORE_TOPIC_BYTES = Buffer.from(CONTROL_TOPIC.store);

/** A stretch of the log that was flushed, and holds no sound record. */
export interface Damage extends Fault {
  /** Where the next sound record starts or, if there is none, the offset that the log had been flushed to. */
  readonly to: number;
  readonly endsLog: boolean;
  /** The end of the batch that it starts inside, or else its own start. */
  readonly batchEnd: number;
  /** The store time of the record before it, or 0. */
  readonly storedAt: number;
}

/** One pass over the log, past any damage, to where recovery would end it. The fields fill in as it goes. */
export class LogWalk {
  readonly damage: Damage[] = [];
  /** Just past the last record that counts. */
  end: number;
  /** Where the log should start, by its snapshot and its trims. */
  start: number;
  /** The archive, by the same. */
  catalog: Catalog;
  retentionMs: number | undefined;
  lastStoredAt = 0;
  readonly #store: StoppedStore;
  readonly #isForeign: IsForeign;

  constructor(store: StoppedStore) {
    const { segments, snapshot, foreign } = store.survey;
    this.#store = store;
    this.#isForeign = foreignTest(foreign);
    this.end = segments.start;
    this.start = snapshot?.start ?? segments.start;
    this.catalog = snapshot?.archive ?? EMPTY_CATALOG;
    this.retentionMs = snapshot?.retentionMs;
  }

  /** Runs of sound records, each within one segment and valid until the next is asked for. */
  async *records(): AsyncGenerator<StoredRecord[]> {
    const { view, survey } = this.#store;
    for (let from: number | undefined = survey.segments.start; from !== undefined; ) {
      const scanner = this.#scanFrom(from);
      for await (const records of scanner.records(survey.segments.end, true)) yield this.#note(records);
      this.end = scanner.position;
      const fault = scanner.fault ?? { offset: this.end, reason: "the segment is missing" };
      if (!(await isDamage(view, survey, fault, this.lastStoredAt))) return;

      // A batch that was flushed is not taken back, so its records before the damage count.
      let batchEnd = fault.offset;
      for await (const records of this.#scanFrom(this.end).records(fault.offset)) {
        const first = records[0] as StoredRecord;
        batchEnd = Math.max(batchEnd, first.logOffset + (first.batchBytes ?? 0));
        yield this.#note(records);
      }
      // The batch may have begun before earlier damage.
      batchEnd = Math.max(batchEnd, this.damage.at(-1)?.batchEnd ?? 0);
      from = await this.#nextSoundAfter(fault);
      this.end = batchEnd;
      const to = from ?? Math.max(batchEnd, survey.checkpoint?.flushed ?? 0);
      this.damage.push({ ...fault, to, endsLog: from === undefined, batchEnd, storedAt: this.lastStoredAt });
    }
  }

  #scanFrom(offset: number): LogScanner {
    return new LogScanner(this.#store.view, this.#store.survey.segments, offset, this.#isForeign);
  }

  #note(records: StoredRecord[]): StoredRecord[] {
    const snapshotAt = this.#store.survey.snapshot?.at ?? 0;
    for (const record of records) {
      if (!record.hasTopic(STORE_TOPIC_BYTES) || record.logOffset < snapshotAt) continue;
      const event = decodeControl<StoreEvent>(record.body, record.logOffset);
      if (event.type === "trim" || event.type === "archive")
        this.catalog = changedCatalog(this.catalog, event);
      if (event.type === "trim") this.start = Math.max(this.start, event.start);
      else if (event.type === "epoch") this.retentionMs = event.retentionMs;
    }
    this.lastStoredAt = (records.at(-1) as StoredRecord).storedAt;
    return records;
  }

  /** A body can hold the image of a record, so the search starts past all that is known to be the bad one. */
  async #nextSoundAfter({ offset, reason }: Fault): Promise<number | undefined> {
    const { view, survey } = this.#store;
    const { file, position } = locate(survey.segments, offset);
    let bytes = smallestFillerBytes(this.#isForeign(offset));
    // A checksum is tried only once the record's lengths have added up.
    if (reason.endsWith("checksum")) {
      const header = Buffer.alloc(HEADER.sizeBytes);
      await withFile(view, file, "read", (opened) => opened.read(header, position));
      bytes = header.readInt32BE(HEADER.at.totalBytes);
    }
    const scanner = this.#scanFrom(
      offset + Math.min(bytes, (survey.segments.segmentBytes ?? 1) - position) - 1,
    );
    return (await scanner.skipFault()) ? scanner.position : undefined;
  }
}
