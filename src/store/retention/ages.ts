import { hasCode } from "../../runtime/errors.ts";
import type { SteadyClock } from "../../runtime/steady-clock.ts";
import type { Archive } from "../archive/archive.ts";
import type { ArchiveFile } from "../archive/archive-file.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import type { Reader } from "../reading/reader.ts";

export interface AgesParts {
  readonly log: CommitLog;
  readonly archive: Archive;
  readonly reader: Reader;
  readonly clock: SteadyClock;
}

/** How far one retention has reached in a queue. It reaches no further before `storedAt` has expired too. */
interface Reached {
  readonly retentionMs: number;
  readonly offset: number;
  readonly storedAt: number;
}

/**
 * Finds where a queue's expired messages end. Store times tell, except where the clock was wrong: there a message is
 * as old as its segment or archive file, whose date is never too early.
 */
export class Ages {
  readonly #parts: AgesParts;
  readonly #reached = new WeakMap<ConsumeQueue, Reached>();
  /** When each archive file was first seen, by `Clock.elapsed`. Its key is its end, which a rewrite keeps. */
  #seenAt = new Map<number, number>();

  constructor(parts: AgesParts) {
    this.#parts = parts;
  }

  /** The offset of the first message that is younger than the retention, or the queue's maximum. */
  async firstUnexpired(queue: ConsumeQueue, retentionMs: number): Promise<number> {
    const { reader, clock, log } = this.#parts;
    const { maxOffset } = queue;
    if (queue.minOffset >= maxOffset || retentionMs === 0) return maxOffset;
    const cutoffMs = clock.earliest() - retentionMs;
    const agedTo = this.#agedTo(retentionMs);
    const aged = Math.min(maxOffset, await reader.offsetFrom(queue, agedTo));
    const last = this.#reached.get(queue);
    const known = last?.retentionMs === retentionMs ? last : undefined;
    if (known && known.storedAt > cutoffMs && known.offset >= aged) return known.offset;
    const [doubtFrom, doubtTo] = log.times.backdated ?? [0, 0];
    const end = doubtTo > agedTo ? Math.min(maxOffset, await reader.offsetFrom(queue, doubtFrom)) : maxOffset;
    const from = Math.max(aged, known?.offset ?? 0);
    try {
      const offset = from >= end ? from : await reader.offsetAt(queue, cutoffMs + 1, from, end);
      const storedAt = (await reader.firstStored(queue, offset))?.storedAt ?? 0;
      this.#reached.set(queue, { retentionMs, offset, storedAt });
      return offset;
    } catch (error) {
      // A damaged record has no time to go by, and expires with its segment or file.
      if (!hasCode(error, "store_damaged")) throw error;
      return from;
    }
  }

  /** The log offset up to which every segment and archive file is as old as the retention. */
  #agedTo(retentionMs: number): number {
    const { log, archive } = this.#parts;
    const young = log.files.files.slice(0, -1).findIndex((segment) => log.times.ageOf(segment) < retentionMs);
    const firstYoung = log.files.files.at(young)?.baseOffset ?? 0;
    // A segment with no messages may have no date, and then says nothing of the archive's age.
    if (log.files.files.slice(0, young).some(({ lastWriteMs }) => lastWriteMs > 0)) return firstYoung;
    return archive.files.find((file) => this.#ageOf(file) < retentionMs)?.from ?? firstYoung;
  }

  /** A wrong clock can date a file far ahead. Like a segment, it then ages by the time that is seen to pass. */
  #ageOf({ newestAt, to }: ArchiveFile): number {
    const { archive, clock } = this.#parts;
    const [datedAgeMs, elapsedMs] = [clock.earliest() - newestAt, clock.elapsed()];
    if (datedAgeMs < 0 && !this.#seenAt.has(to))
      this.#seenAt = new Map(archive.files.map((file) => [file.to, this.#seenAt.get(file.to) ?? elapsedMs]));
    return Math.max(datedAgeMs, elapsedMs - (this.#seenAt.get(to) ?? elapsedMs));
  }
}
