/** Opens a locked store's files, and leaves them level with the log, whatever way it stopped. */

import { join } from "node:path";
import type { Clock } from "../../runtime/clock.ts";
import { logger } from "../../runtime/logging.ts";
import { formatSize } from "../../runtime/units.ts";
import { Archive } from "../archive/archive.ts";
import { DEFAULT_SEGMENT_BYTES } from "../defaults.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { isControlTopic, STORABLE_TOPIC } from "../format/topics.ts";
import { FlushedLog } from "../log/flushed-log.ts";
import { KeyIndex } from "../lookup/key-index.ts";
import { MappedFileQueue } from "../mapped/mapped-file-queue.ts";
import { damagedSegment, listSegments, segmentPath } from "../mapped/segment-names.ts";
import { WriteBufferPool } from "../mapped/write-buffers.ts";
import type { Settings } from "../options.ts";
import { DEFAULT_QUEUE_FILE_BYTES, ENTRY } from "../queues/entries.ts";
import type { QueueFileOptions } from "../queues/queue-files.ts";
import { Queues } from "../queues/queues.ts";
import { type QueueSums, readSums } from "../queues/sums-file.ts";
import { CheckpointFile, NOTHING_DISPATCHED } from "./checkpoint-file.ts";
import { Replay, type StateMachine } from "./replay.ts";
import { foreignTest, type Survey } from "./survey.ts";
import { cutTail, rewriteUnflushed } from "./tail.ts";
import { resumeEmptiedQueues } from "./takeover.ts";

const log = logger("store", "recovery");

export interface Recovered {
  readonly files: MappedFileQueue;
  readonly source: FlushedLog;
  readonly queues: Queues;
  readonly index: KeyIndex;
  readonly archive: Archive;
  readonly checkpointFile: CheckpointFile;
  readonly replay: Replay;
  /** `NOTHING_DISPATCHED` if the queues were rebuilt, and so need a checkpoint. */
  readonly dispatched: number;
}

/** Each thing opened is left on `opened`, to be closed in reverse. */
export async function recover(
  paths: StorePaths,
  survey: Survey,
  options: Settings,
  machine: StateMachine,
  opened: AsyncDisposableStack,
): Promise<Recovered> {
  const { disk, clock } = options;
  const { segments, snapshot, checkpoint } = survey;
  const segmentBytes = segments.segmentBytes ?? options.segmentBytes ?? DEFAULT_SEGMENT_BYTES;
  if (segmentBytes !== (options.segmentBytes ?? segmentBytes)) {
    log.warn("The store keeps its segment size, {size}; the setting is for new stores", {
      size: formatSize(segmentBytes),
    });
  }
  const buffers =
    options.writeMode === "buffered"
      ? await WriteBufferPool.create(disk, segmentBytes, options.flush === "async")
      : undefined;
  if (buffers) opened.defer(() => buffers.close());
  // A killed process may have made or deleted a segment, short of making that durable.
  await disk.syncDirectory(paths.log);
  const checkpointFile = await CheckpointFile.open(disk, paths.checkpoint);
  opened.defer(() => checkpointFile.close());

  const distrust = async (): Promise<void> =>
    checkpoint && checkpointFile.write({ ...checkpoint, dispatched: NOTHING_DISPATCHED }, true);
  const { source, queues, index, rebuild } = await openDerived(
    paths,
    survey,
    { ...options, buffers },
    opened,
    distrust,
  );
  const replay = new Replay(disk, paths, survey, queues, index, machine);
  await replay.run(rebuild);
  if (replay.trimmedTo < segments.start)
    options.copies?.refuseLoss?.(
      damagedSegment(segmentPath(paths.log, replay.trimmedTo), replay.trimmedTo, "is missing"),
    );
  const archive = await Archive.open(disk, paths, replay.catalog, (damage) =>
    options.copies?.noteDamage?.(damage),
  );
  resumeArchivedQueues(archive, queues);
  machine.caughtUp?.();
  if (survey.foreign.at(-1)?.[1] === null)
    await resumeEmptiedQueues(disk, queueDirectories(disk, paths), queues, segments.start);
  else if (rebuild) queues.abandonEmpty();
  await cutTail(disk, paths, segments, replay.end, clock.now());
  if (checkpoint && survey.rocketmqFlushedAt === undefined && checkpoint.flushed < replay.end) {
    await rewriteUnflushed(disk, segments, Math.max(segments.start, checkpoint.flushed), replay.end);
  }

  const fileOptions = { disk, clock, buffers, urgent: true, smallFlushes: options.flush === "sync" };
  const files = await MappedFileQueue.load(paths.log, segmentBytes, fileOptions);
  opened.defer(async () => void (await files.shutdown()));
  if (files.lastFile) await files.truncate(replay.end);
  else await files.startAt(replay.end);
  for (const file of files.files) file.lastWriteMs = replay.segmentTimes.get(file.baseOffset) ?? 0;

  const dispatched = rebuild ? NOTHING_DISPATCHED : (snapshot?.at as number);
  await checkpointFile.write({ flushed: replay.end, highWater: replay.end, dispatched }, true);
  return { files, source, queues, index, archive, checkpointFile, replay, dispatched };
}

/** A queue has a floor before any of its records is archived. So if it has none, a repair removed what said so. */
function resumeArchivedQueues(archive: Archive, queues: Queues): void {
  for (const { topic, queueId, firstOffset, lastOffset } of archive.files.flatMap((file) => file.queues)) {
    const queue = queues.of(topic, queueId);
    queue.resumeAt(lastOffset + 1);
    if (queue.visibility.floor === undefined && !isControlTopic(topic))
      queue.visibility = queue.visibility.with({ floor: firstOffset });
  }
}

/** Says that a store was not closed, which explains a slow start, and then what its recovery found. */
export async function logRecovery(
  { root }: StorePaths,
  clock: Clock,
  recovery: () => Promise<Recovered>,
): Promise<Recovered> {
  log.info("The store in {root} was not closed cleanly; recovering it", { root });
  const beganAtMs = clock.elapsed();
  const recovered = await recovery();
  const { recordsSinceSnapshot: records, end } = recovered.replay;
  log.info(
    "Recovered {root} in {ms} ms. Records after its last checkpoint: {records}. Its log ends at offset {end}",
    { root, ms: Math.round(clock.elapsed() - beganAtMs), records, end },
  );
  return recovered;
}

/** Opens the queues and the index, and says whether they have to be made again from the log's start. */
export async function openDerived(
  paths: StorePaths,
  survey: Survey,
  options: Pick<QueueFileOptions, "disk" | "buffers"> & { clock: Clock; queueFileBytes?: number | undefined },
  opened: AsyncDisposableStack,
  distrust: () => Promise<void>,
): Promise<{ source: FlushedLog; queues: Queues; index: KeyIndex; rebuild: boolean }> {
  const { disk, clock, buffers } = options;
  const { segments, snapshot } = survey;
  const source = new FlushedLog(disk, segments, foreignTest(survey.foreign));
  const index = new KeyIndex(disk, clock, paths.index, source);
  opened.defer(() => index.close());
  const indexIsWhole = await index.load(Math.max(segments.start, snapshot?.start ?? 0), snapshot);
  const sums = survey.derivedFilesTrusted ? await sumsToTrust(disk, paths, survey) : undefined;
  if (sums && !indexIsWhole)
    log.warn("Part of the key index in {directory} is missing; building it again from the log", {
      directory: paths.index,
    });
  const rebuild = !sums || !indexIsWhole;
  // A crash half-way through a rebuild must not leave a checkpoint that vouches for the files.
  if (rebuild) await distrust();
  await index.tidy(rebuild);
  const fileBytes =
    snapshot?.queueFileBytes ??
    (await queueFileBytesIn(disk, paths)) ??
    options.queueFileBytes ??
    DEFAULT_QUEUE_FILE_BYTES;
  const queues = new Queues(paths, { disk, clock, buffers, fileBytes }, source, rebuild ? [] : sums);
  opened.defer(() => queues.close());
  return { source, queues, index, rebuild };
}

/** Undefined if the queues cannot be checked, or have all gone. A smaller loss is mended when it is met. */
async function sumsToTrust(
  disk: Disk,
  paths: StorePaths,
  { snapshot }: Survey,
): Promise<QueueSums[] | undefined> {
  const states = snapshot?.queues ?? [];
  const sums = await readSums(disk, paths.queueSums, states);
  const topics = new Set(await disk.list(paths.queues));
  const used = states.filter(([, , minOffset, nextOffset]) => nextOffset > minOffset);
  const haveGone = used.length > 0 && !used.some(([topic]) => topics.has(topic));
  if (typeof sums !== "string" && !haveGone) return sums;
  const [file, state] = typeof sums === "string" ? [paths.queueSums, sums] : [paths.queues, "empty"];
  log.warn("{file} is {state}; building the queues again from the log", { file, state });
  return undefined;
}

/** Every queue directory in a store. */
export async function* queueDirectories(
  disk: Disk,
  paths: StorePaths,
): AsyncGenerator<{ topic: string; queueId: number; directory: string }> {
  for (const topic of await disk.list(paths.queues)) {
    const parent = join(paths.queues, topic);
    if (!STORABLE_TOPIC.test(topic) || !(await disk.stat(parent))?.isDirectory) continue;
    for (const name of await disk.list(parent)) {
      if (/^\d{1,9}$/.test(name)) yield { topic, queueId: Number(name), directory: join(parent, name) };
    }
  }
}

/** RocketMQ needs every queue file to have one size, which only the files themselves record. */
export async function queueFileBytesIn(disk: Disk, paths: StorePaths): Promise<number | undefined> {
  for await (const { directory } of queueDirectories(disk, paths)) {
    const [first] = await listSegments(disk, directory);
    const size = first === undefined ? 0 : (await disk.stat(segmentPath(directory, first)))?.size;
    if (size && size % ENTRY.sizeBytes === 0) return size;
  }
  return undefined;
}
