import { nextTurn } from "../../runtime/clock.ts";
import { hasCode } from "../../runtime/errors.ts";
import { countWhile } from "../../runtime/search.ts";
import type { ArchiveFile } from "../archive/archive-file.ts";
import { isControlTopic } from "../format/topics.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import { OffsetRanges } from "../queues/offset-ranges.ts";
import type { Visibility } from "../queues/visibility.ts";
import type { ArchiverParts } from "./archiver.ts";
import type { ArchiveKeeper } from "./keeper.ts";
import { offsetsKeptForKeys } from "./kept-keys.ts";
import { isWorthFreeing, prefixLengths, type Urgency } from "./policy.ts";
import { candidatesOf, isJudgedByRecord, Sieve, slicesOfFiles, slicesOfLog } from "./sieve.ts";

/** How long the finding stands that a file is not worth rewriting, unless more of it is hidden meanwhile. */
const FINDING_LASTS_MS: Readonly<Record<Urgency, number>> = { routine: 60_000, full: 1000, request: 0 };

/** A queue's wanted bytes below one log offset, with all that they depend on. */
interface Counted {
  readonly bytes: number;
  readonly visibility: Visibility;
  readonly logMinOffset: number;
}

/** Works out how much of the log's start, and of each archive file, is no longer wanted. It changes nothing. */
export class Surveyor {
  readonly #parts: ArchiverParts;
  /** By the segment that ends a prefix of the log. */
  #counted = new Map<MappedFile, WeakMap<ConsumeQueue, Counted>>();
  readonly #findings = new WeakMap<
    ArchiveFile,
    { readonly candidates: number; readonly held: number; readonly atMs: number }
  >();

  constructor(parts: ArchiverParts) {
    this.#parts = parts;
  }

  /**
   * Whether so much of the log's first few segments is unwanted that the oldest should be retired. Unless this is
   * routine, the active segment counts too.
   */
  async isLogWorthRetiring(keeper: ArchiveKeeper, urgency: Urgency): Promise<boolean> {
    const { log, space } = this.#parts;
    const segments = [...log.files.files];
    const lengths = prefixLengths(log.files.minOffset / log.files.fileSize, segments.length - 1);
    const ends = lengths.map((length) => segments[length - 1] as MappedFile);
    this.#counted = new Map(ends.map((end) => [end, this.#counted.get(end) ?? new WeakMap()]));
    let usedBytes = 0;
    for (const segment of segments.slice(0, -1)) {
      usedBytes += await space.allocatedBytes(segment);
      if (!this.#counted.has(segment)) continue;
      if (isWorthFreeing(usedBytes, await this.wantedBytesUpTo(segment, keeper), urgency)) return true;
    }
    if (urgency === "routine") return false;
    const active = segments.at(-1) as MappedFile;
    const { wrotePosition } = active;
    const wantedBytes = await this.wantedBytesUpTo(active, keeper);
    // Each retirement writes control records, so those alone must not call for another.
    return (
      isWorthFreeing(usedBytes + wrotePosition, wantedBytes, urgency) &&
      (await this.#hasUnwantedMessages(keeper))
    );
  }

  /** From the log's start to the end of a segment. Held records are few, and are left out. */
  async wantedBytesUpTo(segment: MappedFile, keeper: ArchiveKeeper): Promise<number> {
    const { queues, sizes, log } = this.#parts;
    const end = segment.baseOffset + segment.size;
    const known = this.#counted.get(segment);
    const [judged, plain] = [true, false].map((is) =>
      [...queues].filter((queue) => queue.reachesBelow(end) && isJudgedByRecord(queue) === is),
    ) as [ConsumeQueue[], ConsumeQueue[]];
    let total = await new Sieve(
      this.#parts,
      keeper,
      log.start,
      await slicesOfLog(judged, Math.min(end, log.highWater)),
    ).wantedBytes();
    for (const queue of plain) {
      const { visibility, logMinOffset } = queue;
      let counted = known?.get(queue);
      if (counted?.visibility !== visibility || counted.logMinOffset !== logMinOffset) {
        const [slice] = await slicesOfLog([queue], end);
        counted = {
          bytes: slice ? (await sizes.within(queue, candidatesOf(slice))).bytes : 0,
          visibility,
          logMinOffset,
        };
        known?.set(queue, counted);
      }
      total += counted.bytes;
    }
    return total + (await this.#hiddenBytesForKeys([...judged, ...plain], end, keeper));
  }

  /** The oldest of these files that is worth writing again without what is unwanted. */
  async fileWorthRewriting(
    files: readonly ArchiveFile[],
    keeper: ArchiveKeeper,
    urgency: Urgency,
  ): Promise<ArchiveFile | undefined> {
    const { queues, clock } = this.#parts;
    let allHeld: number[] | undefined;
    for (const file of files) {
      const slices = slicesOfFiles(queues, [file]);
      const candidates = slices.reduce((sum, slice) => sum + candidatesOf(slice).size, 0);
      const offsets = slices.reduce((sum, { from, to }) => sum + to - from, 0);
      if (candidates === offsets && !slices.some(({ queue }) => isJudgedByRecord(queue))) continue;
      allHeld ??= keeper.heldLogOffsets();
      const held = between(allHeld, file.from, file.to);
      const last = this.#findings.get(file);
      const isUnchanged = last?.candidates === candidates && last.held === held.length;
      if (isUnchanged && clock.elapsed() - last.atMs < FINDING_LASTS_MS[urgency]) continue;
      this.#findings.set(file, { candidates, held: held.length, atMs: clock.elapsed() });
      try {
        const sieve = new Sieve(this.#parts, keeper, file.from, slices);
        await sieve.hold(held, async () => {});
        if (isWorthFreeing(file.recordBytes, await sieve.wantedBytes(), urgency)) return file;
      } catch (error) {
        // The archive has reported it. One damaged file must not keep the others from shrinking.
        if (!hasCode(error, "store_damaged")) throw error;
      }
      await nextTurn();
    }
    return undefined;
  }

  /** Unlike held records, these can be most of the log. */
  async #hiddenBytesForKeys(queues: ConsumeQueue[], end: number, keeper: ArchiveKeeper): Promise<number> {
    const { reader, sizes } = this.#parts;
    let bytes = 0;
    for (const slice of await slicesOfLog(
      queues.filter(({ topic }) => keeper.keptKeysOf(topic)),
      end,
    )) {
      const offsets = await offsetsKeptForKeys(reader, keeper, slice);
      bytes += (await sizes.within(slice.queue, offsets.minus(candidatesOf(slice)))).bytes;
    }
    return bytes;
  }

  async #hasUnwantedMessages(keeper: ArchiveKeeper): Promise<boolean> {
    const { queues, log, sizes } = this.#parts;
    const slices = await slicesOfLog(
      [...queues].filter(({ topic, visibility }) => !isControlTopic(topic) && visibility.saved),
      log.highWater,
    );
    let bytes = 0;
    for (const { queue, from, to } of slices)
      bytes += (await sizes.within(queue, OffsetRanges.between(from, to))).bytes;
    const sieve = new Sieve(this.#parts, keeper, log.start, slices);
    await sieve.hold([], async () => {});
    return (await sieve.wantedBytes()) < bytes;
  }
}

function between(sorted: readonly number[], from: number, to: number): number[] {
  const countBelow = (bound: number): number =>
    countWhile(sorted.length, (index) => (sorted[index] as number) < bound);
  return sorted.slice(countBelow(from), countBelow(to));
}
