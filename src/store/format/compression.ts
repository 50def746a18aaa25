/** Bodies that a RocketMQ client compressed. */
// Not by name: Node 20 lacks zstd, and would fail on that before it could be told that the store needs Bun or Deno.
import zlib from "node:zlib";
import { MIB } from "../../runtime/units.ts";
import { lz4DecompressSync } from "./lz4.ts";
import { SYS_FLAG } from "./record.ts";

/** Four times what RocketMQ's clients will send, unless they are told otherwise. */
export const LARGEST_DECOMPRESSED_BYTES: number = 16 * MIB;

type Decompress = (bytes: Uint8Array, options: { maxOutputLength: number }) => Uint8Array;

const CODECS: ReadonlyMap<number, readonly [name: string, decompress: Decompress]> = new Map([
  [0x000, ["zlib", zlib.inflateSync]],
  [0x100, ["lz4", lz4DecompressSync]],
  [0x200, ["zstd", wholeZstd]],
  [0x300, ["zlib", zlib.inflateSync]],
] as [number, [string, Decompress]][]);

/** Deno gives what it can of a frame that is cut short, so this walks the blocks to the last one first. */
function wholeZstd(bytes: Uint8Array, options: { maxOutputLength: number }): Uint8Array {
  const frame = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const flags = frame.readUInt8(4);
  const singleSegment = (flags >> 5) & 1;
  const dictionaryIdBytes = (1 << (flags & 3)) >> 1;
  const contentSizeBytes = flags >> 6 === 0 ? singleSegment : 1 << (flags >> 6);
  let at = 6 - singleSegment + dictionaryIdBytes + contentSizeBytes;
  for (let isLast = false; !isLast; ) {
    const header = frame.readUIntLE(at, 3);
    const isRun = ((header >> 1) & 3) === 1;
    isLast = (header & 1) === 1;
    at += 3 + (isRun ? 1 : header >> 3);
  }
  if (at > frame.length) throw new RangeError("The frame is cut short");
  return zlib.zstdDecompressSync(bytes, options);
}

export function codecName(sysFlag: number): string {
  return CODECS.get(sysFlag & SYS_FLAG.compressionMask)?.[0] ?? "unknown";
}

/** Undefined if the codec is unknown, or the body is unsound or too large. */
export function decompress(stored: Uint8Array, sysFlag: number): Uint8Array | undefined {
  const [, decode] = CODECS.get(sysFlag & SYS_FLAG.compressionMask) ?? [];
  try {
    const body = decode?.(stored, { maxOutputLength: LARGEST_DECOMPRESSED_BYTES });
    // A plain array like any other body, and not a piece of a pool that holds other data.
    return body && new Uint8Array(body);
  } catch {
    return undefined;
  }
}
