import { join } from "node:path";
import { type Clock, nextTurn } from "../../runtime/clock.ts";
import type { Disk } from "../disk/disk.ts";
import { makeDirectories } from "../disk/files.ts";
import { PROPERTY, type Properties } from "../format/properties.ts";
import { compareHits, type Hit, type Span, sortByTerm } from "./pairs.ts";
import { RecentEntries } from "./recent-entries.ts";
import { type Coverage, coverageOf, merged, Run, runPath } from "./run.ts";
import { termsOf } from "./terms.ts";

/** 128 MiB. A run goes only when all of it has expired, so none may grow to cover the whole log. */
const LARGEST_MERGE_PAIRS = 8 * 1024 * 1024;

/**
 * Finds records by term. New entries gather in memory, each checkpoint sorts them into a run, and runs of
 * like size are merged. Invariant: the runs cover the log from its start, with no gap, up to `#end`.
 */
export class KeyIndex {
  readonly #disk: Disk;
  readonly #clock: Clock;
  readonly #directory: string;
  readonly #recent = new RecentEntries();
  #runs: Run[] = [];
  #end = 0;
  #newestOffset = -1;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(disk: Disk, clock: Clock, directory: string) {
    this.#disk = disk;
    this.#clock = clock;
    this.#directory = directory;
  }

  /** The log offset of the newest record that has an entry, or -1. */
  get newestOffset(): number {
    return this.#newestOffset;
  }

  get unwrittenCount(): number {
    return this.#recent.count;
  }

  get sizeBytes(): number {
    return this.#runs.reduce((sum, run) => sum + run.sizeBytes, 0);
  }

  /** Opens the runs, and says whether they hold every entry from the log's `start` to `newestOffset`. */
  async load(start: number, newestOffset: number): Promise<boolean> {
    const found = (await this.#disk.list(this.#directory)).flatMap((name) => coverageOf(name) ?? []);
    // A crash during a merge leaves its result beside its sources, and the longest from each offset is the result.
    found.sort((a, b) => a.from - b.from || b.to - a.to);
    for (const coverage of found) {
      const follows =
        this.#runs.length === 0 ? coverage.from <= start && coverage.to > start : coverage.from === this.#end;
      const run = follows ? await Run.open(this.#disk, this.#clock, this.#directory, coverage) : undefined;
      if (!run) continue;
      this.#runs.push(run);
      this.#end = run.to;
    }
    this.#newestOffset = newestOffset;
    return newestOffset < Math.max(start, this.#end);
  }

  /** Deletes the files that `load` passed over or, with `all`, every one. */
  async tidy(all: boolean): Promise<void> {
    if (all) {
      await this.close();
      this.#end = 0;
      this.#newestOffset = -1;
    }
    const paths = (await this.#disk.list(this.#directory)).map((name) => join(this.#directory, name));
    const strays = paths.filter((path) => !this.#runs.some((run) => run.path === path));
    for (const path of strays) await this.#disk.remove(path);
    if (strays.length > 0) await this.#disk.syncDirectory(this.#directory);
  }

  /** Records come in log order. One that a run covers already is passed over. */
  add(topic: string, properties: Properties, logOffset: number): void {
    if (properties.size === 1 && properties.has(PROPERTY.contentType)) return;
    for (const term of termsOf(topic, properties, logOffset)) {
      this.#newestOffset = logOffset;
      if (logOffset >= this.#end) this.#recent.add(term, logOffset);
    }
  }

  /** The first entries of a span, in order. Some may point before the log's start, or above the high-water mark. */
  async find(span: Span): Promise<Hit[]> {
    const hits: Hit[] = [];
    this.#recent.collect(span, hits);
    const exact = span.term === span.lastTerm;
    const runs = this.#runs.filter((run) => (!exact || run.to > span.logOffset) && run.references.hold());
    try {
      for (const run of runs) await run.collect(span, hits);
    } finally {
      for (const run of runs) run.references.release();
    }
    return hits.sort(compareHits).slice(0, span.limit);
  }

  /** Makes durable the entries that point below a flushed log offset. */
  write(belowLogOffset: number): Promise<void> {
    const written = this.#turn.then(async () => {
      const pairs = this.#recent.below(belowLogOffset);
      if (pairs.length === 0) return;
      await makeDirectories(this.#disk, this.#directory);
      const run = await this.#writeRun({ from: this.#end, to: belowLogOffset }, [
        await sortByTerm(pairs, nextTurn),
      ]);
      this.#runs.push(run);
      this.#end = run.to;
      this.#recent.dropOldest(run.count);
    });
    this.#turn = written.catch(() => {});
    return written;
  }

  /** Deletes the runs that lie before the log's start, and merges others. One call at a time. */
  async compact(start: number, signal: AbortSignal): Promise<void> {
    await this.#replace(this.#runs.filter((run) => run.to <= start));
    for (let pair = this.#mergeable(); pair && !signal.aborted; pair = this.#mergeable()) {
      const [older, newer] = pair;
      const writing = this.#writeRun({ from: older.from, to: newer.to }, merged(older, newer, start, signal));
      const run = await writing.catch((error: unknown) => {
        if (error !== signal.reason) throw error;
      });
      if (run) await this.#replace(pair, run);
    }
  }

  async close(): Promise<void> {
    await this.#turn;
    await Promise.all(this.#runs.splice(0).map((run) => run.close()));
  }

  #mergeable(): [Run, Run] | undefined {
    const index = this.#runs.findLastIndex((newer, at) => {
      const older = this.#runs[at - 1];
      return older && older.count <= 2 * newer.count && older.count + newer.count <= LARGEST_MERGE_PAIRS;
    });
    return index === -1 ? undefined : (this.#runs.slice(index - 1, index + 1) as [Run, Run]);
  }

  #writeRun(coverage: Coverage, chunks: AsyncIterable<Float64Array> | Float64Array[]): Promise<Run> {
    return Run.write(this.#disk, this.#clock, this.#directory, coverage, chunks);
  }

  async #replace(old: Run[], ...fresh: Run[]): Promise<void> {
    this.#runs = [...this.#runs.filter((run) => !old.includes(run)), ...fresh].sort(
      (a, b) => a.from - b.from,
    );
    await Promise.all(old.map((run) => run.close()));
    for (const run of old) await this.#disk.remove(runPath(this.#directory, run));
  }
}
