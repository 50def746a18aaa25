import type { Clock } from "../../runtime/clock.ts";
import type { Disk, DiskFile, Mapping } from "../disk/disk.ts";
import { withFile } from "../disk/files.ts";
import { ReferenceCount } from "../mapped/reference-count.ts";
import { bytesOf, collectSorted, countBefore, type Hit, lastBefore, PAIR_BYTES, type Span } from "./pairs.ts";
import {
  asDamage,
  CHUNK_PAIRS,
  type Coverage,
  checkPage,
  chunksOf,
  PAGE_PAIRS,
  readTable,
  runPath,
  sizeOfRun,
  type Table,
  writeRun,
} from "./run-file.ts";

/** How long a finding that a whole run is in memory is relied on. */
const RESIDENT_MS = 100;
const CHECKS_BEFORE_WHOLE = 512;

/** Shared: a page is copied in and searched within one synchronous step. */
const page = new Float64Array(2 * PAGE_PAIRS);

/** An open file of the index. It is written whole and never changed, so no crash can leave it half true. */
export class Run implements Coverage {
  readonly path: string;
  readonly from: number;
  readonly to: number;
  readonly count: number;
  readonly sizeBytes: number;
  readonly references: ReferenceCount;
  readonly #disk: Disk;
  readonly #mapping: Mapping;
  readonly #table: Table;
  readonly #clock: Clock;
  #checks = 0;
  #residentUntilMs = 0;
  #unmapped: Promise<void> | undefined;

  private constructor(disk: Disk, clock: Clock, file: DiskFile, coverage: Coverage, table: Table) {
    this.path = file.path;
    this.from = coverage.from;
    this.to = coverage.to;
    this.count = table.count;
    this.sizeBytes = sizeOfRun(table.count);
    this.#disk = disk;
    this.#clock = clock;
    this.#table = table;
    this.#mapping = file.map(this.sizeBytes);
    this.references = new ReferenceCount(clock, () => {
      this.#unmapped = this.#mapping.unmap();
    });
  }

  /** Throws `RunDamage` if the file is not a whole run. */
  static open(disk: Disk, clock: Clock, directory: string, coverage: Coverage): Promise<Run> {
    return withFile(disk, runPath(directory, coverage), "write", async (file) => {
      const table = await readTable(file).catch((error: unknown) =>
        Promise.reject(asDamage(file.path, 0, error)),
      );
      return new Run(disk, clock, file, coverage, table);
    });
  }

  static async write(
    disk: Disk,
    clock: Clock,
    directory: string,
    coverage: Coverage,
    chunks: AsyncIterable<Float64Array> | Iterable<Float64Array>,
  ): Promise<Run> {
    await writeRun(disk, runPath(directory, coverage), chunks);
    return Run.open(disk, clock, directory, coverage);
  }

  /** Adds the first `limit` entries of the span to `hits`. The caller holds the run. */
  async collect(span: Span, hits: Hit[]): Promise<void> {
    const full = hits.length + span.limit;
    const { fences } = this.#table;
    const firstPage = Math.max(0, countBefore(fences, span) - 1);
    for (let index = firstPage; (fences[2 * index] ?? Number.POSITIVE_INFINITY) <= span.lastTerm; index++) {
      if (await this.#searchPage(index, (pairs) => collectSorted(pairs, span, hits, full))) return;
    }
  }

  /** The caller holds the run. */
  async lastBefore(hit: Hit): Promise<Hit | undefined> {
    const pages = countBefore(this.#table.fences, hit);
    return pages === 0 ? undefined : this.#searchPage(pages - 1, (pairs) => lastBefore(pairs, hit));
  }

  async #searchPage<T>(index: number, search: (pairs: Float64Array) => T): Promise<T> {
    const position = index * PAGE_PAIRS * PAIR_BYTES;
    const pairs = page.subarray(0, 2 * Math.min(PAGE_PAIRS, this.count - index * PAGE_PAIRS));
    if (!this.#isResident(position, pairs.byteLength)) {
      await this.#mapping
        .populate(position, pairs.byteLength, "read", "background")
        .catch((error: unknown) => Promise.reject(asDamage(this.path, position, error)));
    }
    this.#mapping.read(bytesOf(pairs), position);
    checkPage(this.path, this.#table, index, pairs);
    return search(pairs);
  }

  /** Asking the kernel costs more than the look-up, so a busy run asks once for all its pages. */
  #isResident(position: number, length: number): boolean {
    const nowMs = this.#clock.elapsed();
    if (nowMs < this.#residentUntilMs) return true;
    if (++this.#checks % CHECKS_BEFORE_WHOLE === 0 && this.#mapping.isResident(0, this.count * PAIR_BYTES))
      this.#residentUntilMs = nowMs + RESIDENT_MS;
    return this.#mapping.isResident(position, length);
  }

  chunks(): AsyncGenerator<Float64Array, undefined> {
    return chunksOf(this.#disk, this.path, this.#table);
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
