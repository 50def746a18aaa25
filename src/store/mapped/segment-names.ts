import { join } from "node:path";
import { BrokerError } from "../../runtime/errors.ts";
import type { Disk } from "../disk/disk.ts";

const NAME_DIGITS = 20;
const SEGMENT_NAME = /^\d{20}$/;

export function segmentPath(directory: string, baseOffset: number): string {
  return join(directory, String(baseOffset).padStart(NAME_DIGITS, "0"));
}

/** Throws unless a file of this size can be mapped, and named by this offset. */
export function checkMappable(baseOffset: number, size: number): void {
  if (!(Number.isInteger(size) && size > 0 && size < 2 ** 31)) {
    throw new BrokerError("invalid_setting", {
      problem: `A file of ${size} bytes cannot be mapped`,
      remedy: "give a whole number of bytes, under 2 GiB",
    });
  }
  if (!(Number.isSafeInteger(baseOffset) && baseOffset >= 0)) {
    throw new BrokerError("invalid_offset", {
      problem: `A file cannot start at offset ${baseOffset}`,
      remedy: "give a whole number from 0",
    });
  }
}

/** The first offset of each segment in a directory, oldest first. Other files are passed over. */
export async function listSegments(disk: Disk, directory: string): Promise<number[]> {
  const names = await disk.list(directory);
  return names
    .filter((name) => SEGMENT_NAME.test(name))
    .sort()
    .map(Number);
}

/** An unbroken run of equal segments, which holds the offsets from `start` up to `end`. */
export interface SegmentRange {
  readonly directory: string;
  /** Undefined if there are no segments. */
  readonly segmentBytes: number | undefined;
  readonly start: number;
  readonly end: number;
}

/** The segment file that holds an offset, and the offset's position in it. */
export function locate(segments: SegmentRange, offset: number): { file: string; position: number } {
  const position = offset % (segments.segmentBytes ?? 1);
  return { file: segmentPath(segments.directory, offset - position), position };
}

/** Reads a directory's layout and changes nothing. A last file of length 0 was being made, and is left out. */
export async function surveySegments(disk: Disk, directory: string): Promise<SegmentRange> {
  const offsets = await listSegments(disk, directory);
  const facts = await Promise.all(offsets.map((offset) => disk.stat(segmentPath(directory, offset))));
  const sizes = facts.map((fact) => fact?.size ?? 0);
  if (sizes.at(-1) === 0) sizes.pop();
  const start = offsets[0] ?? 0;
  const segmentBytes = sizes.reduce((largest, size) => Math.max(largest, size), 0);
  sizes.forEach((size, index) => {
    const expected = start + index * segmentBytes;
    const path = segmentPath(directory, expected);
    if (size !== segmentBytes && offsets[index] === expected) {
      throw damagedSegment(path, expected, `is ${size} bytes long, and its neighbours ${segmentBytes}`);
    }
    if (offsets[index] !== expected)
      throw damagedSegment(path, expected, "is missing, or the one before it was cut");
    if (expected % segmentBytes !== 0)
      throw damagedSegment(path, expected, `has the wrong length, ${size} bytes`);
  });
  return {
    directory,
    segmentBytes: segmentBytes || undefined,
    start,
    end: start + sizes.length * segmentBytes,
  };
}

export function damagedSegment(file: string, offset: number, fault: string): BrokerError {
  return new BrokerError("store_damaged", {
    problem: `The segment ${file} ${fault}`,
    remedy: "restore it from a backup, or run `keelmq repair`",
    details: { file, offset },
  });
}
