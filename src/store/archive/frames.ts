/** An archive file is a row of frames: a header, and one block compressed with zstd. docs/disk-format.md has the table. */

import { promisify } from "node:util";
// Not by name: Node 20 lacks zstd, and would fail on that before it could be told that the store needs Bun or Deno.
import zlib from "node:zlib";
import { layout } from "../../api/record/layout.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { GIB, KIB, MIB } from "../../runtime/units.ts";
import type { Bytes } from "../disk/disk.ts";

export const FRAME = layout([
  ["magic", "i32"],
  ["checksum", "i32"],
  ["kind", "i32"],
  ["storedBytes", "i32"],
  ["plainBytes", "i32"],
]);
export const FRAME_MAGIC: Bytes = Buffer.from("KARC");

/** Records that RocketMQ wrote are checked and decoded differently, so they get blocks of their own. */
export const KIND = { records: 1, foreignRecords: 2, places: 3, terms: 4, table: 5, summary: 6 } as const;
export type Kind = (typeof KIND)[keyof typeof KIND];

/** Compressing less than this takes no longer than handing it to another thread. */
const LEAST_BYTES_FOR_A_THREAD = 32 * KIB;
const [SMALLEST_CHUNK_BYTES, LARGEST_CHUNK_BYTES] = [64, MIB];

/** Where a frame belongs. Its checksum covers this, so no frame passes in another place, or inside a body. */
export interface Place {
  readonly name: string;
  readonly position: number;
}

export interface Frame {
  readonly kind: Kind;
  readonly plain: Bytes;
}

/** Part of an archive file is not as it was written. */
export class ArchiveDamage extends BrokerError {
  readonly file: string;
  readonly position: number;
  readonly reason: string;

  constructor(file: string, position: number, reason: string, details: object = {}) {
    super("store_damaged", {
      problem: `The archive file ${file} is damaged at byte ${position}: ${reason}`,
      remedy:
        "restore it from a backup, or stop the broker and run `keelmq repair`, which keeps every sound block",
      details: { file, ...details },
    });
    this.file = file;
    this.position = position;
    this.reason = reason;
  }
}

function checksumOf(frame: Bytes, { name, position }: Place): number {
  return zlib.crc32(frame.subarray(FRAME.at.kind), zlib.crc32(`${name} ${position}`));
}

export async function encodeFrame({ kind, plain }: Frame, place: Place): Promise<Bytes> {
  const options = { params: { [zlib.constants.ZSTD_c_compressionLevel]: 1 }, chunkSize: plain.length + KIB };
  const stored =
    plain.length < LEAST_BYTES_FOR_A_THREAD
      ? zlib.zstdCompressSync(plain, options)
      : await promisify(zlib.zstdCompress)(plain, options);
  const frame = Buffer.concat([FRAME_MAGIC, Buffer.alloc(FRAME.sizeBytes - FRAME_MAGIC.length), stored]);
  frame.writeInt32BE(kind, FRAME.at.kind);
  frame.writeInt32BE(stored.length, FRAME.at.storedBytes);
  frame.writeInt32BE(plain.length, FRAME.at.plainBytes);
  frame.writeUInt32BE(checksumOf(frame, place), FRAME.at.checksum);
  return frame;
}

/** The length that the frame at the front of these bytes claims. Undefined if no header is there. */
export function frameLength(bytes: Bytes): number | undefined {
  if (bytes.length < FRAME.sizeBytes || bytes.readUInt32BE() !== FRAME_MAGIC.readUInt32BE()) return undefined;
  return FRAME.sizeBytes + bytes.readUInt32BE(FRAME.at.storedBytes);
}

export function isSoundFrame(frame: Bytes, place: Place): boolean {
  return (
    frameLength(frame) === frame.length && frame.readUInt32BE(FRAME.at.checksum) === checksumOf(frame, place)
  );
}

export function kindOf(frame: Bytes): Kind {
  return frame.readInt32BE(FRAME.at.kind) as Kind;
}

/** For a sound frame. Undefined if it does not hold what its header says. */
export function decodeFrame(frame: Bytes): Frame | undefined {
  const plainBytes = frame.readInt32BE(FRAME.at.plainBytes);
  if (plainBytes <= 0 || plainBytes > GIB) return undefined;
  try {
    // One chunk that holds it all spares a copy. It is allocated on the header's word alone, so it has a limit.
    const options = {
      maxOutputLength: plainBytes,
      chunkSize: Math.min(LARGEST_CHUNK_BYTES, Math.max(SMALLEST_CHUNK_BYTES, plainBytes + 1)),
    };
    const plain = zlib.zstdDecompressSync(frame.subarray(FRAME.sizeBytes), options);
    return plain.length === plainBytes ? { kind: kindOf(frame), plain } : undefined;
  } catch {
    return undefined;
  }
}
