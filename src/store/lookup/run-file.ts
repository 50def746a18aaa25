/** One file of the index: sorted pairs, then the first pair and the checksum of each page of them, then a footer. */
import { basename, join } from "node:path";
import { crc32 } from "node:zlib";
import { layout } from "../../api/record/layout.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { createWhole, withFile } from "../disk/files.ts";
import { bytesOf, PAIR_BYTES } from "./pairs.ts";

const FOOTER = layout([
  ["magic", "i32"],
  ["count", "i32"],
  ["tableChecksum", "i32"],
]);
const RUN_MAGIC = 0x4b495832; // "KIX2"
const CHECKSUM_BYTES = 4;
export const PAGE_PAIRS = 256;
export const CHUNK_PAIRS = 128 * PAGE_PAIRS;
/** Older releases wrote runs without page checksums under another ending, so neither reads the other's. */
const NAME = /^(\d{20})-(\d{20})\.run$/;

/** The stretch of the log whose entries a run holds. */
export interface Coverage {
  readonly from: number;
  readonly to: number;
}

export function coverageOf(name: string): Coverage | undefined {
  const match = NAME.exec(name);
  return match ? { from: Number(match[1]), to: Number(match[2]) } : undefined;
}

export function runPath(directory: string, { from, to }: Coverage): string {
  return join(directory, `${[from, to].map((offset) => String(offset).padStart(20, "0")).join("-")}.run`);
}

/** A run is not as it was written. It reaches a caller only if mending it does not last. */
export class RunDamage extends BrokerError {
  readonly file: string;
  readonly position: number;
  readonly reason: string;

  constructor(file: string, position: number, reason: string) {
    super("store_damaged", {
      problem: `The index file ${file} is damaged at byte ${position}: ${reason}`,
      remedy: "check the disk, and that no other program changes the store",
      details: { file },
    });
    this.file = file;
    this.position = position;
    this.reason = reason;
  }
}

/** What follows a run's pairs. It stays in memory, at a 200th of the file, so that a look-up touches one page. */
export interface Table {
  readonly count: number;
  readonly fences: Float64Array;
  readonly checksums: Uint32Array;
}

export function sizeOfRun(count: number): number {
  return (
    count * PAIR_BYTES + Math.ceil(count / PAGE_PAIRS) * (PAIR_BYTES + CHECKSUM_BYTES) + FOOTER.sizeBytes
  );
}

/** It covers the name too, since that says which part of the log the run is for. */
function tableChecksum(path: string, table: Uint8Array): number {
  return crc32(Buffer.concat([Buffer.from(basename(path)), table]));
}

export async function readTable(file: DiskFile): Promise<Table> {
  const size = await file.size();
  const footerAt = Math.max(0, size - FOOTER.sizeBytes);
  const footer = Buffer.alloc(FOOTER.sizeBytes);
  await file.read(footer, footerAt);
  const count = footer.readInt32BE(FOOTER.at.count);
  if (footer.readInt32BE(FOOTER.at.magic) !== RUN_MAGIC || count < 0 || size !== sizeOfRun(count))
    throw new RunDamage(file.path, footerAt, "the footer is wrong");
  const bytes = new Uint8Array(footerAt - count * PAIR_BYTES);
  await file.read(bytes, count * PAIR_BYTES);
  if (tableChecksum(file.path, bytes) !== footer.readUInt32BE(FOOTER.at.tableChecksum))
    throw new RunDamage(file.path, count * PAIR_BYTES, "the list of pages does not match its checksum");
  const pages = Math.ceil(count / PAGE_PAIRS);
  const fences = new Float64Array(bytes.buffer, 0, 2 * pages);
  return { count, fences, checksums: new Uint32Array(bytes.buffer, pages * PAIR_BYTES, pages) };
}

export function checkPage(path: string, { checksums }: Table, index: number, pairs: Float64Array): void {
  if (crc32(bytesOf(pairs)) !== checksums[index])
    throw new RunDamage(path, index * PAGE_PAIRS * PAIR_BYTES, "the entries do not match their checksum");
}

export function asDamage(path: string, position: number, error: unknown): unknown {
  if (hasCode(error, "ENOENT")) return new RunDamage(path, 0, "it is missing");
  return hasCode(error, "EFAULT", "EIO") ? new RunDamage(path, position, "it cannot be read") : error;
}

/** Every pair, a checked chunk at a time. */
export async function* chunksOf(
  disk: Disk,
  path: string,
  table: Table,
): AsyncGenerator<Float64Array, undefined> {
  const buffer = new Float64Array(2 * Math.min(CHUNK_PAIRS, table.count));
  for (let done = 0; done < table.count; done += CHUNK_PAIRS) {
    const pairs = buffer.subarray(0, 2 * (table.count - done)).fill(0);
    await withFile(disk, path, "read", (file) => file.read(bytesOf(pairs), done * PAIR_BYTES)).catch(
      (error: unknown) => Promise.reject(asDamage(path, done * PAIR_BYTES, error)),
    );
    for (let at = 0; at < pairs.length; at += 2 * PAGE_PAIRS)
      checkPage(path, table, (done + at / 2) / PAGE_PAIRS, pairs.subarray(at, at + 2 * PAGE_PAIRS));
    yield pairs;
  }
}

/** Reads a whole run with `pread`, and gives what is wrong with it. */
export async function damageOfRun(disk: Disk, path: string): Promise<RunDamage | undefined> {
  try {
    for await (const _ of chunksOf(disk, path, await withFile(disk, path, "read", readTable)));
    return undefined;
  } catch (error) {
    const damage = asDamage(path, 0, error);
    if (damage instanceof RunDamage) return damage;
    throw error;
  }
}

export async function writeRun(
  disk: Disk,
  path: string,
  chunks: AsyncIterable<Float64Array> | Iterable<Float64Array>,
): Promise<void> {
  await createWhole(disk, path, async (file) => {
    const fences: number[] = [];
    const checksums: number[] = [];
    let count = 0;
    for await (const pairs of chunks) {
      await file.write(bytesOf(pairs), count * PAIR_BYTES);
      // A chunk need not end where a page does.
      for (let at = 0; at < pairs.length; ) {
        const part = pairs.subarray(at, at + 2 * (PAGE_PAIRS - (count % PAGE_PAIRS)));
        const index = Math.floor(count / PAGE_PAIRS);
        if (count % PAGE_PAIRS === 0) fences.push(...part.subarray(0, 2));
        checksums[index] = crc32(bytesOf(part), checksums[index] ?? 0);
        count += part.length / 2;
        at += part.length;
      }
    }
    const table = Buffer.concat([
      bytesOf(Float64Array.from(fences)),
      new Uint8Array(Uint32Array.from(checksums).buffer),
    ]);
    const footer = Buffer.alloc(FOOTER.sizeBytes);
    footer.writeInt32BE(RUN_MAGIC, FOOTER.at.magic);
    footer.writeInt32BE(count, FOOTER.at.count);
    footer.writeUInt32BE(tableChecksum(path, table), FOOTER.at.tableChecksum);
    await file.write(Buffer.concat([table, footer]), count * PAIR_BYTES);
  });
}
