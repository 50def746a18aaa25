import { sleep, systemClock } from "../../runtime/clock.ts";
import { hasCode, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Listing } from "../../store/archive/listing.ts";
import type { ArchiveSources } from "../../store/replication/archive-copy.ts";
import type { Replica } from "../../store/replication/replica.ts";
import type { ArchiveProgress, Marks } from "./protocol.ts";

const log = logger("cluster", "follower");

const RETRY_MS = 1000;

/**
 * Applies the leader's checkpoints, trims and archive files in the background, because writers are waiting for the
 * fetch loop. Invariant: it has a segment's archive files before it deletes the segment.
 */
export class CheckpointFollower {
  readonly progress: { -readonly [Name in keyof ArchiveProgress]: number } = {
    archiveSeen: -1,
    archiveHeld: -1,
    archiveTidied: -1,
  };
  /** Set once the leader has turned out to have a damaged archive file. */
  hasMetDamage = false;
  readonly #replica: Replica;
  readonly #sources: ArchiveSources;
  readonly #signal: AbortSignal;
  #last: Pick<Marks, "dispatched" | "start">;
  #listing: Listing | undefined;
  #isBusy = false;

  constructor(replica: Replica, sources: ArchiveSources, signal: AbortSignal) {
    this.#replica = replica;
    this.#sources = sources;
    this.#signal = signal;
    this.#last = { dispatched: replica.dispatched, start: replica.start };
  }

  note(marks: Marks): void {
    this.#listing = marks.archive ?? this.#listing;
    this.progress.archiveSeen = this.#listing?.revision ?? -1;
    const hasArchiveWork = this.progress.archiveTidied < this.progress.archiveSeen;
    if (this.#isBusy || !(hasArchiveWork || this.#isBehind(marks))) return;
    this.#isBusy = true;
    this.#apply(marks, this.#listing)
      .catch(async (error: unknown) => {
        // The leader has replaced a file since it listed it, and its next answer has the new list.
        if (this.#signal.aborted || hasCode(error, "offset_expired")) return;
        log.warn("Could not follow the leader's checkpoint: {reason}", { reason: messageOf(error) });
        if (hasArchiveWork) await sleep(systemClock, RETRY_MS, this.#signal);
      })
      .finally(() => {
        this.#isBusy = false;
      });
  }

  #isBehind({ highWater, dispatched, start }: Marks): boolean {
    return this.#replica.end >= highWater && (dispatched > this.#last.dispatched || start > this.#last.start);
  }

  async #apply(marks: Marks, listing: Listing | undefined): Promise<void> {
    const { progress } = this;
    const replica = this.#replica;
    if (listing && progress.archiveHeld < listing.revision) {
      if (!(await replica.fetchArchive(listing, this.#sources))) this.hasMetDamage = true;
      progress.archiveHeld = listing.revision;
    }
    // The replica may by now follow another leader, or be a leader's store, whose files this list lacks.
    if (this.#signal.aborted || replica.end < marks.highWater) return;
    if (this.#isBehind(marks)) {
      this.#last = marks;
      await replica.keepUp(marks.dispatched, marks.start, this.#signal);
    }
    this.#signal.throwIfAborted();
    // Until the record that replaces a file is acknowledged, a change of leader can bring the file back.
    if (!listing || progress.archiveTidied === listing.revision || marks.highWater < listing.logEnd) return;
    await replica.tidyArchive(listing);
    progress.archiveTidied = listing.revision;
  }
}
