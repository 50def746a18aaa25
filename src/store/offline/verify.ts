import type { ArchiveEntry } from "../archive/catalog.ts";
import type { Disk } from "../disk/disk.ts";
import { realDisk } from "../disk/real-disk.ts";
import type { StoredRecord } from "../format/record.ts";
import { nonZeroPieces } from "../log/scanner.ts";
import { locate, segmentPath } from "../mapped/segment-names.ts";
import { archiveOf, startOf } from "./archive-repair.ts";
import { ArchiveWalk } from "./archive-walk.ts";
import { Findings, type LostOffsets, type StoreFault } from "./findings.ts";
import { auditIndex } from "./index-audit.ts";
import { explainLosses } from "./losses.ts";
import { QueueAudit } from "./queue-audit.ts";
import { type StoppedStore, withStoppedStore } from "./stopped-store.ts";
import { LogWalk } from "./walk.ts";

export interface OfflineOptions {
  readonly disk?: Disk;
  /** Called about once for each MiB of the log, and then for each archive file. The total is an estimate until the end. */
  readonly onProgress?: (doneBytes: number, totalBytes: number) => void;
}

export interface Verification {
  readonly sound: boolean;
  /** The sound records, keelmq's own included, and their bytes. */
  readonly records: number;
  readonly bytes: number;
  readonly start: number;
  readonly end: number;
  readonly faults: StoreFault[];
  readonly lost: LostOffsets[];
  readonly notes: string[];
}

/** A verification, and what a repair needs beside it. */
export interface Examination {
  readonly verification: Verification;
  readonly walk: LogWalk;
  readonly archive: { readonly files: readonly ArchiveEntry[]; readonly damaged: readonly ArchiveEntry[] };
  /** The first offset of the oldest segment that should be there. */
  readonly firstSegment: number;
  /** Those of the notes that say what is lost. */
  readonly lossNotes: string[];
  /** For a control topic. */
  nextOffsetOf(topic: string): number;
}

/** Reads a whole stopped store, and changes nothing. Damage is in the result; only a store that cannot be read throws. */
export function verifyStore(directory: string, options: OfflineOptions = {}): Promise<Verification> {
  const verify = async (store: StoppedStore): Promise<Verification> =>
    (await examine(store, options)).verification;
  return withStoppedStore(options.disk ?? realDisk, directory, "read", verify);
}

export async function examine(store: StoppedStore, { onProgress }: OfflineOptions): Promise<Examination> {
  const { segments, checkpoint, derivedFilesTrusted, foreign } = store.survey;
  const findings = new Findings();
  const walk = new LogWalk(store);
  const queues = new QueueAudit(store, walk.damage, findings);
  let [records, bytes] = [0, 0];
  for await (const run of walk.records()) {
    const last = run.at(-1) as StoredRecord;
    const end = last.logOffset + last.size;
    records += run.length;
    bytes += end - (run[0] as StoredRecord).logOffset;
    await queues.add(run);
    onProgress?.(end - segments.start, Math.max(end, checkpoint?.flushed ?? segments.end) - segments.start);
  }
  onProgress?.(walk.end - segments.start, walk.end - segments.start);
  const files = await archiveOf(store, walk);
  const archive = new ArchiveWalk(store);
  const archiveBytes = files.reduce((sum, [, size]) => sum + size, 0);
  let checkedBytes = 0;
  for (const file of files) {
    for await (const run of archive.records([file])) {
      records += run.length;
      bytes += run.reduce((sum, { size }) => sum + size, 0);
    }
    checkedBytes += file[1];
    onProgress?.(checkedBytes, archiveBytes);
  }
  const lost = [...archive.lost, ...queues.finish()];
  const trimmedTo = startOf(store, walk, files);
  const start = Math.max(segments.start, trimmedTo);
  if (derivedFilesTrusted) {
    await queues.checkFiles(start);
    await auditIndex(store, start, findings);
  }

  // RocketMQ deletes segments without a word in the log.
  const expected = foreign.at(-1)?.[1] === null ? segments.start : Math.min(segments.start, trimmedTo);
  const firstSegment = expected - (expected % (segments.segmentBytes ?? 1));
  const faults = [...logFaults(store, walk, firstSegment), ...archive.faults, ...findings.faults];
  const unaccounted = archive.unaccounted.map(
    (path) => `Too much of ${path} is gone to tell which messages it has lost.`,
  );
  const lossNotes = [...explainLosses(store, walk, lost), ...unaccounted];
  const notes = [...lossNotes, ...(await notesOn(store, walk)), ...findings.notes];
  return {
    verification: { sound: faults.length === 0, records, bytes, start, end: walk.end, faults, lost, notes },
    walk,
    archive: { files, damaged: archive.damaged },
    firstSegment,
    lossNotes,
    nextOffsetOf: (topic) => queues.nextOffset(topic, 0),
  };
}

function* logFaults(store: StoppedStore, walk: LogWalk, firstSegment: number): Generator<StoreFault> {
  const { segments } = store.survey;
  if (firstSegment < segments.start) {
    const reason = `the log up to offset ${segments.start} is missing, and no clean-up deleted it`;
    yield { kind: "segment", ...locate(segments, firstSegment), logOffset: firstSegment, reason };
  }
  for (const { baseOffset, bytes } of store.broken) {
    const position = Math.min(bytes ?? 0, segments.segmentBytes as number);
    const reason =
      bytes === undefined
        ? "the segment is missing"
        : `the segment has ${bytes} bytes, not ${segments.segmentBytes}`;
    const file = segmentPath(segments.directory, baseOffset);
    yield { kind: "segment", file, position, logOffset: baseOffset + position, reason };
  }
  for (const { offset, reason, to, endsLog } of walk.damage) {
    const extent = endsLog
      ? `the log was flushed up to offset ${to}`
      : `the next sound record is at offset ${to}`;
    yield { kind: "log", ...locate(segments, offset), logOffset: offset, reason: `${reason}; ${extent}` };
  }
  if (store.snapshotLost)
    yield { kind: "snapshot", file: segments.directory, position: 0, reason: "the log holds no snapshot" };
}

async function notesOn({ view, survey, paths }: StoppedStore, walk: LogWalk): Promise<string[]> {
  const notes: string[] = [];
  const beyond = nonZeroPieces(view, survey.segments, walk.end);
  if (!walk.damage.at(-1)?.endsLog && !(await beyond.next()).done)
    notes.push(`A torn tail follows offset ${walk.end}. The next start saves it aside and cuts it.`);
  if (survey.format === "unreadable")
    notes.push(`${paths.format} is unreadable. The next start writes it again.`);
  if (!survey.derivedFilesTrusted)
    notes.push("The queues and the key index were not checked: the next start builds them from the log.");
  return notes;
}
