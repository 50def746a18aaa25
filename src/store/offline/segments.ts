/** The log's files as they should be, worked out from files that may be missing or of the wrong length. */
import { basename, dirname } from "node:path";
import { BrokerError } from "../../runtime/errors.ts";
import { GIB } from "../../runtime/units.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { LogScanner } from "../log/scanner.ts";
import { listSegments, type SegmentRange, segmentPath } from "../mapped/segment-names.ts";
import { readCheckpoint } from "../recovery/checkpoint-file.ts";

/** A longer gap between segments is taken for a stray file with a misleading name, and not for lost segments. */
const MOST_MISSING_SEGMENTS = 10_000;

export interface BrokenSegment {
  readonly baseOffset: number;
  /** Undefined if the file is missing. */
  readonly bytes: number | undefined;
}

export interface Segments {
  readonly broken: BrokenSegment[];
  /** For reading only. Through it every segment seems whole, and what is missing reads as zeros. */
  readonly view: Disk;
}

export async function surveyBrokenSegments(disk: Disk, paths: StorePaths): Promise<Segments> {
  const sizes = new Map<number, number>();
  const offsets = await listSegments(disk, paths.log);
  for (const offset of offsets)
    sizes.set(offset, (await disk.stat(segmentPath(paths.log, offset)))?.size ?? 0);
  // A last file of length 0 was being made.
  if (sizes.get(offsets.at(-1) ?? 0) === 0) sizes.delete(offsets.pop() as number);
  const [start, last] = [offsets[0], offsets.at(-1)];
  if (start === undefined || last === undefined) return { broken: [], view: disk };

  const segmentBytes =
    offsets.length === 1
      ? await sizeOfOnlySegment(disk, paths, start, sizes.get(start) as number)
      : commonSize(offsets, [...sizes.values()]);
  const count = (last - start) / segmentBytes + 1;
  if (offsets.some((offset) => offset % segmentBytes !== 0) || count - sizes.size > MOST_MISSING_SEGMENTS) {
    throw new BrokerError("store_damaged", {
      problem: `The files in ${paths.log} are not named as the segments of one log`,
      remedy: "move out those that do not belong there",
      details: { file: paths.log },
    });
  }
  const all = Array.from({ length: count }, (_, index) => start + index * segmentBytes);
  const broken = all
    .map((baseOffset) => ({ baseOffset, bytes: sizes.get(baseOffset) }))
    .filter(({ bytes }) => bytes !== segmentBytes);
  return { broken, view: broken.length > 0 ? wholeView(disk, paths.log, all, segmentBytes, sizes) : disk };
}

/** The segment size is the smallest step between two names, unless the files' lengths show that some are missing. */
function commonSize(offsets: readonly number[], sizes: readonly number[]): number {
  const step = offsets
    .slice(1)
    .reduce((least, offset, index) => Math.min(least, offset - (offsets[index] as number)), Infinity);
  if (sizes.includes(step)) return step;
  return sizes.reduce((largest, size) => (step % size === 0 ? Math.max(largest, size) : largest), 0) || step;
}

/** The size of a store's only segment. It was cut short if it ends before the flushed offset, and not in padding. */
async function sizeOfOnlySegment(
  disk: Disk,
  paths: StorePaths,
  start: number,
  size: number,
): Promise<number> {
  const segments: SegmentRange = { directory: paths.log, segmentBytes: size, start, end: start + size };
  const flushed = (await readCheckpoint(disk, paths.checkpoint))?.flushed ?? 0;
  if (start % size === 0) {
    if (flushed < segments.end) return size;
    const scanner = new LogScanner(disk, segments, start, () => true);
    do for await (const _ of scanner.records());
    while (scanner.fault && (await scanner.skipFault()));
    if (!scanner.fault) return size;
  }
  for (let guess = Math.max(GIB, size); guess >= size; guess /= 2) if (start % guess === 0) return guess;
  return start;
}

function wholeView(
  disk: Disk,
  directory: string,
  offsets: readonly number[],
  size: number,
  present: ReadonlyMap<number, number>,
): Disk {
  const empty: Pick<DiskFile, "read" | "nextData" | "close"> = {
    read: async () => 0,
    nextData: async () => undefined,
    close: async () => {},
  };
  const isSegment = (path: string): boolean => dirname(path) === directory;
  return {
    ...disk,
    list: async (path) =>
      path === directory ? offsets.map((offset) => basename(segmentPath(path, offset))) : disk.list(path),
    stat: async (path) =>
      isSegment(path) ? { size, allocatedBytes: 0, isDirectory: false } : disk.stat(path),
    open: async (path, mode) =>
      isSegment(path) && !present.has(Number(basename(path))) ? (empty as DiskFile) : disk.open(path, mode),
  };
}
