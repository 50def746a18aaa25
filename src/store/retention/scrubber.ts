import { nextTurn } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { ArchiveFile } from "../archive/archive-file.ts";
import { CONTROL_TOPIC } from "../format/topics.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { ArchiveCleaner } from "./archive-cleaner.ts";
import type { Archiver, ArchiverParts } from "./archiver.ts";
import type { ArchiveKeeper } from "./keeper.ts";
import { MOST_ERASED_RANGES } from "./policy.ts";
import { Sieve, slicesOfFiles } from "./sieve.ts";

/** Takes the bytes of erased messages out of the log and the archive. */
export class Scrubber {
  readonly #parts: ArchiverParts;
  readonly #archiver: Archiver;
  readonly #archiveCleaner: ArchiveCleaner;
  /** Whether the followers are known to have followed the last scrub, which may be an earlier leader's. */
  #isFollowed = false;

  constructor(parts: ArchiverParts, archiver: Archiver, archiveCleaner: ArchiveCleaner) {
    this.#parts = parts;
    this.#archiver = archiver;
    this.#archiveCleaner = archiveCleaner;
  }

  /** `retireOldest` says false if a reader holds the log's oldest segment. */
  async scrubIfDue(
    keeper: ArchiveKeeper,
    isRequested: boolean,
    retireOldest: () => Promise<boolean>,
    signal: AbortSignal,
  ): Promise<void> {
    const { queues, archive, replication } = this.#parts;
    const isPending = queues.erasedAt >= archive.catalog.scrubbedTo;
    if ((isPending && isRequested) || queues.erasedRanges > MOST_ERASED_RANGES) {
      this.#isFollowed = false;
      await this.#scrub(keeper, isPending, retireOldest, signal);
    }
    if (this.#isFollowed || !isRequested || archive.catalog.scrubbedTo === 0) return;
    await replication?.shareArchive?.(0, signal);
    this.#isFollowed = true;
  }

  async #scrub(
    keeper: ArchiveKeeper,
    isPending: boolean,
    retireOldest: () => Promise<boolean>,
    signal: AbortSignal,
  ): Promise<void> {
    const { queues, archive, log } = this.#parts;
    const [{ files }, { end }] = [archive, log];
    const erased = Array.from(queues, (queue) => [queue, queue.visibility.erased] as const);
    if (isPending) await keeper.beforeScrub();
    if (isPending && queues.erasedAt >= log.files.minOffset) await this.#retireLog(retireOldest);
    for (const file of files)
      if (this.#isTainted(file) || (isPending && (await this.#hasUnwantedReports(file, keeper))))
        await this.#archiveCleaner.rewrite([file], keeper, "it had erased messages", signal);
    for (const [queue, offsets] of erased.filter(([, each]) => !each.isEmpty))
      queue.visibility = queue.visibility.with({
        erased: queue.visibility.erased.minus(offsets.within(0, queue.logMinOffset)),
      });
    await this.#archiver.noteScrubbed(end);
  }

  /** The log is deleted only from its start, so removing one erased message retires every segment up to it. */
  async #retireLog(retireOldest: () => Promise<boolean>): Promise<void> {
    const { checkpointer, writer, log } = this.#parts;
    // A snapshot that is being written may be from before the erasure.
    await checkpointer.snapshotFrom(log.end);
    const last = log.files.lastFile as MappedFile;
    await writer.padSegment();
    while (log.files.minOffset <= last.baseOffset) {
      if (await retireOldest()) continue;
      throw new BrokerError("overloaded", {
        problem: "A reader holds a segment that may have erased messages",
        remedy: "release it, and clean again",
      });
    }
  }

  /** A report may quote a message that had left the store before it was erased, and so could not lead to it. */
  async #hasUnwantedReports(file: ArchiveFile, keeper: ArchiveKeeper): Promise<boolean> {
    let left = file.queues.reduce(
      (sum, { topic, count }) => sum + (topic === CONTROL_TOPIC.report ? count : 0),
      0,
    );
    const slices = slicesOfFiles(this.#parts.queues, [file]).filter(
      ({ queue }) => queue.topic === CONTROL_TOPIC.report,
    );
    for await (const wanted of new Sieve(this.#parts, keeper, file.from, slices).wanted(
      file.from,
      file.to,
      nextTurn,
    ))
      left -= wanted.length;
    return left > 0;
  }

  /** Whether it has erased records, or error texts, which may quote one. */
  #isTainted(file: ArchiveFile): boolean {
    return file.queues.some(
      ({ topic, queueId, firstOffset, lastOffset }) =>
        topic === CONTROL_TOPIC.broker ||
        !this.#parts.queues.of(topic, queueId).visibility.erased.within(firstOffset, lastOffset + 1).isEmpty,
    );
  }
}
