import { join } from "node:path";
import { PROPERTY, type Properties } from "../../api/record/properties.ts";
import { type Clock, nextTurn } from "../../runtime/clock.ts";
import { hasCode, messageOf, stopping } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Disk } from "../disk/disk.ts";
import { explainFailure, makeDirectories } from "../disk/files.ts";
import { isControlTopic } from "../format/topics.ts";
import type { FlushedLog } from "../log/flushed-log.ts";
import { collectSorted, compareHits, type Hit, lastBefore, type Span, sortByTerm } from "./pairs.ts";
import { RecentEntries } from "./recent-entries.ts";
import { merged, Run } from "./run.ts";
import { type Coverage, coverageOf, RunDamage } from "./run-file.ts";
import { termsOf } from "./terms.ts";

const log = logger("store", "index");

/** 128 MiB. A run goes only when all of it has expired, so none may grow to cover the whole log. */
const LARGEST_MERGE_PAIRS = 8 * 1024 * 1024;
/** Bounds the memory of a mend, which may make several runs out of one. */
const LARGEST_MEND_PAIRS = 1024 * 1024;

/**
 * The log offsets of the newest records that have entries, or -1. Order keys are counted apart, because a follower of
 * an older release does not index them, and would take its index for incomplete.
 */
export interface NewestIndexed {
  lastIndexed: number;
  lastOrderKeyed: number;
}

/** The sorted entries for a stretch of the log. */
type Piece = [Coverage, Float64Array];

/**
 * Finds records by term. New entries gather in memory, each checkpoint sorts them into a run, and runs of
 * like size are merged. Invariant: the runs cover the log from its start, with no gap, up to `#end`.
 */
export class KeyIndex {
  readonly #disk: Disk;
  readonly #clock: Clock;
  readonly #directory: string;
  readonly #source: FlushedLog;
  /** For what replaces runs: expiry, merges and mends. */
  readonly #replacing = new Mutex();
  /** Damaged runs whose part of the log is damaged too, each with the error that says where. */
  readonly #unmendable = new WeakMap<Run, unknown>();
  /** Damaged runs whose replacement the disk would not take. Look-ups use these entries until it does. */
  readonly #mendedInMemory = new WeakMap<Run, Piece[]>();
  readonly #writing = new Mutex();
  readonly #closed = new AbortController();
  readonly #recent = new RecentEntries();
  #runs: Run[] = [];
  #end = 0;
  #newest: NewestIndexed = { lastIndexed: -1, lastOrderKeyed: -1 };

  constructor(disk: Disk, clock: Clock, directory: string, source: FlushedLog) {
    this.#source = source;
    this.#disk = disk;
    this.#clock = clock;
    this.#directory = directory;
  }

  get newest(): NewestIndexed {
    return { ...this.#newest };
  }

  get unwrittenCount(): number {
    return this.#recent.count;
  }

  get sizeBytes(): number {
    return this.#runs.reduce((sum, run) => sum + run.sizeBytes, 0);
  }

  /** Opens the runs, and says whether they hold every entry from the log's `start` to the newest. */
  async load(
    start: number,
    { lastIndexed = -1, lastOrderKeyed = -1 }: Partial<NewestIndexed> = {},
  ): Promise<boolean> {
    const found = (await this.#disk.list(this.#directory)).flatMap((name) => coverageOf(name) ?? []);
    // A crash during a merge leaves its result beside its sources, and the longest from each offset is the result.
    found.sort((a, b) => a.from - b.from || b.to - a.to);
    for (const coverage of found) {
      const follows =
        this.#runs.length === 0 ? coverage.from <= start && coverage.to > start : coverage.from === this.#end;
      const run = follows ? await this.#open(coverage) : undefined;
      if (!run) continue;
      this.#runs.push(run);
      this.#end = run.to;
    }
    this.#newest = { lastIndexed, lastOrderKeyed };
    return Math.max(lastIndexed, lastOrderKeyed) < Math.max(start, this.#end);
  }

  /** Deletes the files that `load` passed over or, with `all`, every one. */
  async tidy(all: boolean): Promise<void> {
    if (all) {
      await this.#closeRuns();
      this.#end = 0;
      this.#newest = { lastIndexed: -1, lastOrderKeyed: -1 };
    }
    const paths = (await this.#disk.list(this.#directory)).map((name) => join(this.#directory, name));
    const strays = paths.filter((path) => !this.#runs.some((run) => run.path === path));
    for (const path of strays) await this.#disk.remove(path);
    if (strays.length > 0) await this.#disk.syncDirectory(this.#directory);
  }

  /** Records come in log order. One that a run covers already is passed over. */
  add(topic: string, queueId: number, properties: Properties, logOffset: number): void {
    if (properties.size === 1 && properties.has(PROPERTY.contentType)) return;
    const terms = termsOf(topic, queueId, properties, logOffset);
    const orderKeyTerms = properties.has(PROPERTY.orderKey) && !isControlTopic(topic) ? 1 : 0;
    if (orderKeyTerms > 0) this.#newest.lastOrderKeyed = logOffset;
    if (terms.length > orderKeyTerms) this.#newest.lastIndexed = logOffset;
    if (logOffset >= this.#end) for (const term of terms) this.#recent.add(term, logOffset);
  }

  /** The first entries of a span, in order. Some may point before the log's start, or above the high-water mark. */
  find(span: Span): Promise<Hit[]> {
    const isExact = span.term === span.lastTerm;
    return this.#search(
      (run) => !isExact || run.to > span.logOffset,
      async (runs) => {
        const hits: Hit[] = [];
        this.#recent.collect(span, hits);
        for (const run of runs) {
          const pieces = this.#mendedInMemory.get(run);
          if (!pieces) await run.collect(span, hits);
          else for (const [, pairs] of pieces) collectSorted(pairs, span, hits, hits.length + span.limit);
        }
        return hits.sort(compareHits).slice(0, span.limit);
      },
    );
  }

  /** The log offset of the newest entry that has this term and lies before this one. */
  lastBefore(hit: Hit): Promise<number | undefined> {
    return this.#search(
      (run) => run.from < hit.logOffset,
      async (runs) => {
        const recent = this.#recent.lastBefore(hit);
        if (recent !== undefined) return recent;
        for (const run of runs.toReversed()) {
          const inMemory = this.#mendedInMemory.get(run)?.map(([, pairs]) => lastBefore(pairs, hit));
          const found = (inMemory ?? [await run.lastBefore(hit)]).findLast((each) => each?.term === hit.term);
          if (found) return found.logOffset;
        }
        return undefined;
      },
    );
  }

  /** Holds the chosen runs for a search, and repeats it after mending one that it finds damaged. */
  async #search<T>(isChosen: (run: Run) => boolean, search: (runs: Run[]) => Promise<T>): Promise<T> {
    for (const mended = new Set<string>(); ; ) {
      const runs = this.#runs.filter((run) => isChosen(run) && run.references.hold());
      let damage: RunDamage;
      try {
        return await search(runs);
      } catch (error) {
        if (!isFirstDamage(error, mended)) throw error;
        damage = error;
      } finally {
        for (const run of runs) run.references.release();
      }
      const run = runs.find((each) => each.path === damage.file) as Run;
      await this.#replacing.run(() => this.#mend(run, damage));
      if (this.#unmendable.has(run)) throw this.#unmendable.get(run);
    }
  }

  /** Makes durable the entries that point below a flushed log offset. */
  write(belowLogOffset: number): Promise<void> {
    return this.#writing.run(async () => {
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
  }

  /** Deletes the runs that lie before the log's start, writes those mended in memory, and merges others. One call at a time. */
  async compact(start: number, signal: AbortSignal): Promise<void> {
    await this.#replacing.run(() => this.#replace(this.#runs.filter((run) => run.to <= start)));
    await this.#replacing.run(async () => {
      for (const run of this.#runs) {
        const pieces = this.#mendedInMemory.get(run);
        if (pieces) await this.#rewrite(run, pieces);
      }
    });
    for (const mended = new Set<string>(); this.#mergeable() && !signal.aborted; ) {
      await this.#replacing.run(async () => {
        const pair = this.#mergeable();
        if (!pair) return;
        const [older, newer] = pair;
        try {
          const coverage = { from: older.from, to: newer.to };
          await this.#replace(pair, await this.#writeRun(coverage, merged(older, newer, start, signal)));
        } catch (error) {
          if (error === signal.reason) return;
          if (!isFirstDamage(error, mended)) throw error;
          await this.#mend(error.file === newer.path ? newer : older, error);
        }
      });
    }
  }

  async close(): Promise<void> {
    this.#closed.abort(stopping());
    await this.#writing.run(() => {});
    await this.#replacing.run(() => this.#closeRuns());
  }

  async #closeRuns(): Promise<void> {
    await Promise.all(this.#runs.splice(0).map((run) => run.close()));
  }

  #open(coverage: Coverage): Promise<Run | undefined> {
    return Run.open(this.#disk, this.#clock, this.#directory, coverage).catch((error: unknown) => {
      if (!(error instanceof RunDamage)) throw error;
      warnOf(error);
      return undefined;
    });
  }

  /** Derives a run again from its own stretch of the log, so that mending all of them reads the log once. */
  async #mend(run: Run, damage: RunDamage): Promise<void> {
    if (!this.#runs.includes(run) || this.#isDamaged(run)) return;
    warnOf(damage);
    try {
      await this.#rewrite(run, this.#derive(run)).catch(async (error: unknown) => {
        if (isLogDamage(error) || this.#closed.signal.aborted) throw error;
        this.#mendedInMemory.set(run, await Array.fromAsync(this.#derive(run)));
        log.warn("Cannot write {file} again, so its entries stay in memory for now: {reason}", {
          file: run.path,
          reason: messageOf(error),
        });
      });
    } catch (error) {
      if (!isLogDamage(error)) throw explainFailure(error);
      // A run without the damaged record's entries would pass over a timer in silence.
      log.error("Cannot mend {file}: {reason}", { file: run.path, reason: messageOf(error) });
      this.#unmendable.set(run, error);
    }
  }

  async #rewrite(run: Run, pieces: AsyncIterable<Piece> | Piece[]): Promise<void> {
    const fresh: Run[] = [];
    try {
      for await (const [coverage, pairs] of pieces) fresh.push(await this.#writeRun(coverage, [pairs]));
    } catch (error) {
      await Promise.all(fresh.map((each) => each.close()));
      throw error;
    }
    await this.#replace([run], ...fresh);
  }

  #isDamaged(run: Run): boolean {
    return this.#unmendable.has(run) || this.#mendedInMemory.has(run);
  }

  async *#derive({ from, to }: Coverage): AsyncGenerator<Piece> {
    let pairs: number[] = [];
    let pieceFrom = from;
    for await (const records of this.#source.records(from, to)) {
      this.#closed.signal.throwIfAborted();
      for (const record of records) {
        const { logOffset } = record;
        if (pairs.length >= 2 * LARGEST_MEND_PAIRS) {
          yield [{ from: pieceFrom, to: logOffset }, await sortByTerm(Float64Array.from(pairs), nextTurn)];
          [pairs, pieceFrom] = [[], logOffset];
        }
        if (!record.isQueued) continue;
        for (const term of termsOf(record.topic, record.queueId, record.properties, logOffset))
          pairs.push(term, logOffset);
      }
    }
    yield [{ from: pieceFrom, to }, await sortByTerm(Float64Array.from(pairs), nextTurn)];
  }

  #mergeable(): [Run, Run] | undefined {
    const index = this.#runs.findLastIndex((newer, at) => {
      const older = this.#runs[at - 1];
      if (!older || this.#isDamaged(older) || this.#isDamaged(newer)) return false;
      return older.count <= 2 * newer.count && older.count + newer.count <= LARGEST_MERGE_PAIRS;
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
    // A mended run has taken the damaged one's name.
    for (const { path } of old) if (!fresh.some((run) => run.path === path)) await this.#disk.remove(path);
  }
}

/** A call mends each file only once. If the damage comes straight back, the disk is at fault. */
function isFirstDamage(error: unknown, mended: Set<string>): error is RunDamage {
  if (!(error instanceof RunDamage) || mended.has(error.file)) return false;
  mended.add(error.file);
  return true;
}

function isLogDamage(error: unknown): boolean {
  return hasCode(error, "store_damaged") && !(error instanceof RunDamage);
}

function warnOf({ file, reason }: RunDamage): void {
  log.warn("The index file {file} is damaged: {reason}; writing it again from the log", { file, reason });
}
