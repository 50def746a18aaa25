import { logger } from "../../runtime/logging.ts";
import { STEP_MS, type SteadyClock } from "../../runtime/steady-clock.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { MappedFileQueue } from "../mapped/mapped-file-queue.ts";

const log = logger("store", "clock");

/** If the clock goes back by up to this, store times stand still. If it goes further, they go back with it. */
const LONGEST_STANDSTILL_MS = 86_400_000;

/** How long each segment had been seen to age at the time `at`, from the log's first segment on. */
export interface SavedAges {
  readonly at: number;
  readonly ms: number[];
}

/** The log offsets between which a record's store time may be earlier than its write, since the clock was wrong. */
export type Backdated = readonly [from: number, to: number];

/** `latestMs` is the latest time that any clock had shown by then. */
export function isBackdated(storedAt: number, latestMs: number): boolean {
  return storedAt < latestMs - STEP_MS;
}

export interface RecoveredTimes {
  readonly backdated?: Backdated | undefined;
  readonly lastStoredAt: number;
  readonly firstDataAt: number | undefined;
  /** By each segment's first offset. */
  readonly ages: { readonly at: number; readonly ms: ReadonlyMap<number, number> } | undefined;
}

/**
 * The store time of each record, and the date and age of each segment.
 *
 * When clocks disagree, a segment takes the latest date that any gave, so that it never expires early. Such
 * a date may be far in the future. So a segment also ages by the time that is seen to pass, and never waits for it.
 */
export class StoreTimes {
  /** The newest record's store time. */
  storedAt: number;
  backdated: Backdated | undefined;
  readonly #files: MappedFileQueue;
  readonly #clock: SteadyClock;
  readonly #onRedated: () => void;
  /** The elapsed time of each segment's last write or, if that was before this start, a later one. */
  readonly #writtenAt = new WeakMap<MappedFile, number>();
  /** Segments dated by a step ahead that may yet be undone. */
  readonly #provisional = new Set<MappedFile>();
  /** The latest time that a proven clock has shown at a write. */
  #peakMs: number;
  #firstData: { readonly file: MappedFile; atMs: number } | undefined;
  #lastDated: MappedFile | undefined;
  #lastDatedAtMs = 0;

  /** `onRedated` is called when a segment's date no longer follows from its records, and needs a snapshot. */
  constructor(files: MappedFileQueue, recovered: RecoveredTimes, clock: SteadyClock, onRedated: () => void) {
    const { lastStoredAt, firstDataAt, ages } = recovered;
    const nowMs = clock.now();
    this.#files = files;
    this.#clock = clock;
    this.#onRedated = onRedated;
    this.backdated = recovered.backdated;
    this.storedAt = this.#peakMs = lastStoredAt;
    if (firstDataAt !== undefined)
      this.#firstData = { file: files.lastFile as MappedFile, atMs: firstDataAt };
    for (const file of files.files) {
      const savedMs = file.lastWriteMs > nowMs ? ages?.ms.get(file.baseOffset) : undefined;
      const ageMs =
        ages && savedMs !== undefined ? savedMs + downtimeOf(ages.at, nowMs, file.lastWriteMs) : 0;
      this.#writtenAt.set(file, clock.elapsed() - ageMs);
    }
  }

  /** No later segment is dated before this. */
  get peakMs(): number {
    return this.#peakMs;
  }

  /** When the active segment got its first record, leaving out the store's bookkeeping. */
  get firstDataAt(): number | undefined {
    const first = this.#firstData;
    if (!first || first.file !== this.#files.lastFile) return undefined;
    // This time only decides when the segment is ended, so it can safely follow a clock that has gone back.
    first.atMs = Math.min(first.atMs, this.#clock.now());
    return first.atMs;
  }

  /** Undefined unless some segment is dated in the future. Other ages follow from the dates. */
  get savedAges(): SavedAges | undefined {
    const { files } = this.#files;
    const at = this.#clock.now();
    if (files.every((file) => file.lastWriteMs <= at)) return undefined;
    return { at, ms: files.map((file) => Math.floor(this.#seenAgeOf(file))) };
  }

  /** Sets the store time for an append to this segment. */
  noteAppend(file: MappedFile, isData: boolean): void {
    const clock = this.#clock;
    const nowMs = clock.now();
    // While a step is pending, `now` can move within one reading.
    if (file === this.#lastDated && nowMs === this.#lastDatedAtMs && nowMs === clock.reading) return;
    const latestMs = clock.latest();
    const provenMs = clock.proven();
    this.#stamp(nowMs, provenMs);
    // Bookkeeping records do not change a segment's date, or every restart would delay its expiry.
    if (!isData && file.lastWriteMs !== 0) return;
    file.lastWriteMs = Math.max(file.lastWriteMs, this.#peakMs, latestMs);
    this.#writtenAt.set(file, clock.elapsed());
    if (!isData) return;
    if (isBackdated(this.storedAt, file.lastWriteMs))
      this.backdated = [
        this.backdated?.[0] ?? file.baseOffset + file.wrotePosition,
        file.baseOffset + file.size,
      ];
    [this.#lastDated, this.#lastDatedAtMs] = [file, nowMs];
    if (this.#firstData?.file !== file) this.#firstData = { file, atMs: nowMs };
    if (latestMs <= provenMs || this.#provisional.has(file)) return;
    this.#provisional.add(file);
    this.#onRedated();
  }

  /** At least this long has passed since the segment's last write. */
  ageOf(file: MappedFile): number {
    return Math.max(this.#clock.earliest() - file.lastWriteMs, this.#seenAgeOf(file));
  }

  /** The time of the segment's last write, by the clock as it is now. */
  lastWriteOf(file: MappedFile): number {
    const nowMs = this.#clock.now();
    return file.lastWriteMs > nowMs ? Math.round(nowMs - this.#seenAgeOf(file)) : file.lastWriteMs;
  }

  /** Once a step ahead has been proven or undone, takes back any date that it gave wrongly. */
  review(): void {
    const latestMs = this.#clock.latest();
    const nowMs = this.#clock.proven();
    if (this.#provisional.size === 0 || latestMs > nowMs || nowMs < this.#peakMs) return;
    const wrong = [...this.#provisional].filter((file) => file.lastWriteMs > nowMs);
    for (const file of wrong) file.lastWriteMs = nowMs;
    this.#provisional.clear();
    if (wrong.length > 0) this.#onRedated();
  }

  #seenAgeOf(file: MappedFile): number {
    const elapsedMs = this.#clock.elapsed();
    return elapsedMs - (this.#writtenAt.get(file) ?? elapsedMs);
  }

  #stamp(nowMs: number, provenMs: number): void {
    this.#peakMs = Math.max(this.#peakMs, provenMs);
    const previousMs = Math.min(this.storedAt, this.#peakMs);
    const storedAt = previousMs - nowMs > LONGEST_STANDSTILL_MS ? nowMs : Math.max(previousMs, nowMs);
    if (this.storedAt - storedAt > LONGEST_STANDSTILL_MS) {
      log.warn("The log's times reach {from}, far ahead of the clock. Store times go back to {to}", {
        from: new Date(this.storedAt).toISOString(),
        to: new Date(storedAt).toISOString(),
      });
    }
    this.storedAt = storedAt;
  }
}

/**
 * How long a store was closed, for a segment dated after both readings of the clock. If the clock is now nearer
 * to that date than to its last reading, it may have been put right meanwhile, so no time is known to have passed.
 */
function downtimeOf(savedAtMs: number, nowMs: number, datedMs: number): number {
  const passedMs = Math.max(0, nowMs - savedAtMs);
  return passedMs < datedMs - nowMs ? passedMs : 0;
}
