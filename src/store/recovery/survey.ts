/** What can be learnt of a store without changing it: the starting point of recovery and of offline tools. */
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { readFile, together } from "../disk/files.ts";
import { isControlTopic } from "../format/topics.ts";
import { type FormatFile, readFormat } from "../format/version.ts";
import { type IsForeign, LogScanner } from "../log/scanner.ts";
import { type SegmentRange, surveySegments } from "../mapped/segment-names.ts";
import { type Checkpoint, readCheckpoint } from "./checkpoint-file.ts";
import { type ForeignRange, findSnapshot, type Snapshot } from "./snapshot.ts";

export interface Survey {
  readonly segments: SegmentRange;
  readonly format: FormatFile;
  readonly checkpoint: Checkpoint | undefined;
  readonly snapshot: Snapshot | undefined;
  /** Whether the checkpoint vouches for the derived files, up to the snapshot. */
  readonly derivedFilesTrusted: boolean;
  /** Set if RocketMQ has opened the store since keelmq did: the store time up to which it had flushed. */
  readonly rocketmqFlushedAt: number | undefined;
  /** The stretches that RocketMQ wrote. The last has no end if the log after the snapshot may be RocketMQ's. */
  readonly foreign: ForeignRange[];
}

export function foreignTest(ranges: readonly ForeignRange[]): IsForeign {
  if (ranges.length === 0) return () => false;
  return (offset) => ranges.some(([from, to]) => offset >= from && (to === null || offset < to));
}

/** RocketMQ's time for the log can lag by seconds even after a clean stop, so its time for the queues counts too. */
function flushedAtOf(checkpoint: Buffer): number {
  if (checkpoint.length < 16) return 0;
  return Math.max(Number(checkpoint.readBigInt64BE(0)), Number(checkpoint.readBigInt64BE(8)));
}

/** `search` finds a snapshot when the checkpoint names none that can be read. */
export async function surveyStore(
  disk: Disk,
  paths: StorePaths,
  search = (scanner: LogScanner, _?: Checkpoint): Promise<Snapshot | undefined> => findSnapshot(scanner),
): Promise<Survey> {
  const format = await readFormat(disk, paths);
  const [segments, checkpoint, theirs] = await together([
    surveySegments(disk, paths.log),
    readCheckpoint(disk, paths.checkpoint),
    readFile(disk, paths.rocketmqCheckpoint),
  ]);
  const rocketmqFlushedAt = theirs && flushedAtOf(theirs);

  // The snapshot says which records are RocketMQ's, so until it is found any flushed one may be.
  const ownFrom =
    checkpoint && !theirs && format !== "missing" ? checkpoint.flushed : Number.POSITIVE_INFINITY;
  const scanFrom = (offset: number): LogScanner =>
    new LogScanner(disk, segments, offset, (at) => at < ownFrom);
  const dispatched =
    checkpoint && checkpoint.dispatched >= segments.start ? checkpoint.dispatched : undefined;
  const named = dispatched === undefined ? undefined : await findSnapshot(scanFrom(dispatched), dispatched);
  const snapshot = named ?? (await search(scanFrom(segments.start), checkpoint));

  const foreign = [...(snapshot?.foreign ?? [])];
  const handedOver = foreign.at(-1)?.[1] === null;
  if (!snapshot && (theirs || format === "missing")) foreign.push([segments.start, null]);
  else if (snapshot && theirs && !handedOver) foreign.push([checkpoint?.flushed ?? snapshot.at, null]);
  const derivedFilesTrusted = named !== undefined && !theirs && !handedOver;
  return { segments, format, checkpoint, snapshot, derivedFilesTrusted, rocketmqFlushedAt, foreign };
}

/** Whether the log holds RocketMQ's records, and no word from keelmq on how long to keep them. */
export async function isNewlyForeign(disk: Disk, { segments, snapshot, foreign }: Survey): Promise<boolean> {
  if (snapshot || foreign.length === 0) return false;
  const { value: records } = await new LogScanner(disk, segments, segments.start, () => true)
    .records()
    .next();
  // A first start that was cut short leaves only control records.
  return records !== undefined && !isControlTopic(records[0].topic);
}
