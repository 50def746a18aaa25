/** One file of the index: sorted pairs, then the first pair of each page of them, then a footer. */
import { join } from "node:path";
import { crc32 } from "node:zlib";
import type { Clock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { Disk, DiskFile, Mapping } from "../disk/disk.ts";
import { createWhole, withFile } from "../disk/files.ts";
import { layout } from "../format/layout.ts";
import { ReferenceCount } from "../mapped/reference-count.ts";
import { bytesOf, countBefore, type Hit, PAIR_BYTES, type Span } from "./pairs.ts";

export const FOOTER = layout([
  ["magic", "i32"],
  ["count", "i32"],
  ["pairsChecksum", "i32"],
  ["fencesChecksum", "i32"],
]);
export const RUN_MAGIC = 0x4b494458; // "KIDX"
const PAGE_PAIRS = 256;
const CHUNK_PAIRS = 128 * PAGE_PAIRS;
/** How long a finding that a whole run is in memory is relied on. */
const RESIDENT_MS = 100;
const CHECKS_BEFORE_WHOLE = 512;
const NAME = /^(\d{20})-(\d{20})$/;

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
  return join(directory, [from, to].map((offset) => String(offset).padStart(20, "0")).join("-"));
}

/** Shared: a page is copied in and searched within one synchronous step. */
const page = new Float64Array(2 * PAGE_PAIRS);

/** It is written whole and never changed, so no crash can leave it half true. */
export class Run implements Coverage {
  readonly path: string;
  readonly from: number;
  readonly to: number;
  readonly count: number;
  readonly sizeBytes: number;
  readonly references: ReferenceCount;
  readonly #disk: Disk;
  readonly #mapping: Mapping;
  /** In memory, at a 256th of the file, so that a look-up touches one page. */
  readonly #fences: Float64Array;
  readonly #pairsChecksum: number;
  readonly #clock: Clock;
  #checks = 0;
  #residentUntilMs = 0;
  #unmapped: Promise<void> | undefined;

  private constructor(
    disk: Disk,
    clock: Clock,
    file: DiskFile,
    coverage: Coverage,
    footer: DataView,
    fences: Float64Array,
  ) {
    this.path = file.path;
    this.from = coverage.from;
    this.to = coverage.to;
    this.count = footer.getInt32(FOOTER.at.count);
    this.sizeBytes = this.count * PAIR_BYTES + fences.byteLength + FOOTER.sizeBytes;
    this.#disk = disk;
    this.#clock = clock;
    this.#fences = fences;
    this.#pairsChecksum = footer.getUint32(FOOTER.at.pairsChecksum);
    this.#mapping = file.map(this.sizeBytes);
    this.references = new ReferenceCount(clock, () => {
      this.#unmapped = this.#mapping.unmap();
    });
  }

  /** Undefined if the file is not a whole run. */
  static open(disk: Disk, clock: Clock, directory: string, coverage: Coverage): Promise<Run | undefined> {
    return withFile(disk, runPath(directory, coverage), "write", async (file) => {
      const size = await file.size();
      const footer = new DataView(new ArrayBuffer(FOOTER.sizeBytes));
      await file.read(new Uint8Array(footer.buffer), Math.max(0, size - FOOTER.sizeBytes));
      const count = footer.getInt32(FOOTER.at.count);
      const pages = Math.ceil(count / PAGE_PAIRS);
      if (footer.getInt32(FOOTER.at.magic) !== RUN_MAGIC) return undefined;
      if (count < 0 || size !== (count + pages) * PAIR_BYTES + FOOTER.sizeBytes) return undefined;
      const fences = new Float64Array(2 * pages);
      await file.read(bytesOf(fences), count * PAIR_BYTES);
      if (crc32(bytesOf(fences)) !== footer.getUint32(FOOTER.at.fencesChecksum)) return undefined;
      return new Run(disk, clock, file, coverage, footer, fences);
    });
  }

  static async write(
    disk: Disk,
    clock: Clock,
    directory: string,
    coverage: Coverage,
    chunks: AsyncIterable<Float64Array> | Iterable<Float64Array>,
  ): Promise<Run> {
    await createWhole(disk, runPath(directory, coverage), async (file) => {
      const fences: number[] = [];
      let count = 0;
      let checksum = 0;
      for await (const pairs of chunks) {
        const firstFence = (PAGE_PAIRS - (count % PAGE_PAIRS)) % PAGE_PAIRS;
        for (let at = 2 * firstFence; at < pairs.length; at += 2 * PAGE_PAIRS)
          fences.push(...pairs.subarray(at, at + 2));
        if (pairs.length > 0) checksum = crc32(bytesOf(pairs), checksum);
        await file.write(bytesOf(pairs), count * PAIR_BYTES);
        count += pairs.length / 2;
      }
      const fenceBytes = bytesOf(Float64Array.from(fences));
      const footer = Buffer.alloc(FOOTER.sizeBytes);
      footer.writeInt32BE(RUN_MAGIC, FOOTER.at.magic);
      footer.writeInt32BE(count, FOOTER.at.count);
      footer.writeUInt32BE(checksum, FOOTER.at.pairsChecksum);
      footer.writeUInt32BE(crc32(fenceBytes), FOOTER.at.fencesChecksum);
      await file.write(Buffer.concat([fenceBytes, footer]), count * PAIR_BYTES);
    });
    const run = await Run.open(disk, clock, directory, coverage);
    if (!run) throw damagedRun(runPath(directory, coverage));
    return run;
  }

  /** Adds the first `limit` entries of the span to `hits`. The caller holds the run. */
  async collect(span: Span, hits: Hit[]): Promise<void> {
    const full = hits.length + span.limit;
    const firstPage = Math.max(0, countBefore(this.#fences, span) - 1);
    for (
      let index = firstPage;
      (this.#fences[2 * index] ?? Number.POSITIVE_INFINITY) <= span.lastTerm;
      index++
    ) {
      const position = index * PAGE_PAIRS * PAIR_BYTES;
      const pairs = page.subarray(0, 2 * Math.min(PAGE_PAIRS, this.count - index * PAGE_PAIRS));
      if (!this.#isResident(position, pairs.byteLength)) {
        await this.#mapping.populate(position, pairs.byteLength, "read", "background");
      }
      this.#mapping.read(bytesOf(pairs), position);
      if (pairs[0] !== this.#fences[2 * index]) throw damagedRun(this.path);
      for (let at = 2 * countBefore(pairs, span); at < pairs.length; at += 2) {
        const term = pairs[at] as number;
        if (term > span.lastTerm || hits.push({ term, logOffset: pairs[at + 1] as number }) === full) return;
      }
    }
  }

  /** Asking the kernel costs more than the look-up, so a busy run asks once for all its pages. */
  #isResident(position: number, length: number): boolean {
    const nowMs = this.#clock.elapsed();
    if (nowMs < this.#residentUntilMs) return true;
    if (++this.#checks % CHECKS_BEFORE_WHOLE === 0 && this.#mapping.isResident(0, this.count * PAIR_BYTES))
      this.#residentUntilMs = nowMs + RESIDENT_MS;
    return this.#mapping.isResident(position, length);
  }

  /** Every pair, a chunk at a time. It throws at the end if they do not match their checksum. */
  async *chunks(): AsyncGenerator<Float64Array, undefined> {
    const buffer = new Float64Array(2 * Math.min(CHUNK_PAIRS, this.count));
    let checksum = 0;
    for (let done = 0; done < this.count; done += CHUNK_PAIRS) {
      const pairs = buffer.subarray(0, 2 * (this.count - done));
      await withFile(this.#disk, this.path, "read", (file) => file.read(bytesOf(pairs), done * PAIR_BYTES));
      checksum = crc32(bytesOf(pairs), checksum);
      yield pairs;
    }
    if (checksum !== this.#pairsChecksum) throw damagedRun(this.path);
  }

  /** Unmaps it now or, if look-ups hold it, when they end. */
  async close(): Promise<void> {
    this.references.shutdown(Number.POSITIVE_INFINITY);
    await this.#unmapped;
  }
}

/** The pairs of two runs in order, without those that point below `start`. `older` covers the earlier stretch. */
export async function* merged(
  older: Run,
  newer: Run,
  start: number,
  signal: AbortSignal,
): AsyncGenerator<Float64Array> {
  const sources = [older, newer].map((run) => ({
    chunks: run.chunks(),
    pairs: page.subarray(0, 0) as Float64Array | undefined,
    at: 0,
  }));
  const [left, right] = sources as [(typeof sources)[number], (typeof sources)[number]];
  const out = new Float64Array(4 * CHUNK_PAIRS);
  for (;;) {
    signal.throwIfAborted();
    for (const source of sources) {
      if (source.at === source.pairs?.length)
        Object.assign(source, { pairs: (await source.chunks.next()).value, at: 0 });
    }
    if (!left.pairs && !right.pairs) return;
    let length = 0;
    while (left.at !== left.pairs?.length && right.at !== right.pairs?.length) {
      const source =
        !right.pairs || (left.pairs && (left.pairs[left.at] as number) <= (right.pairs[right.at] as number))
          ? left
          : right;
      const pairs = source.pairs as Float64Array;
      if ((pairs[source.at + 1] as number) >= start) {
        out[length++] = pairs[source.at] as number;
        out[length++] = pairs[source.at + 1] as number;
      }
      source.at += 2;
    }
    yield out.subarray(0, length);
  }
}

export function damagedRun(file: string): BrokerError {
  return new BrokerError("store_damaged", {
    problem: `The index file ${file} is damaged`,
    remedy: "stop the broker and delete it; the next start builds the index again from the log",
    details: { file },
  });
}
