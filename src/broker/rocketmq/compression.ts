/** Bodies that a RocketMQ client compressed. */
import { inflateSync, zstdDecompressSync } from "node:zlib";
import { MIB } from "../../runtime/units.ts";
import { SYS_FLAG } from "../../store/format/record.ts";
import { lz4DecompressSync } from "./lz4.ts";

/** Four times what RocketMQ's clients will send, unless they are told otherwise. */
export const LARGEST_DECOMPRESSED_BYTES: number = 16 * MIB;

type Decompress = (bytes: Uint8Array, options: { maxOutputLength: number }) => Uint8Array;

const CODECS: ReadonlyMap<number, readonly [name: string, decompress: Decompress]> = new Map([
  [0x000, ["zlib", inflateSync]],
  [0x100, ["lz4", lz4DecompressSync]],
  [0x200, ["zstd", zstdDecompressSync]],
  [0x300, ["zlib", inflateSync]],
] as [number, [string, Decompress]][]);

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
