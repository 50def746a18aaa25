/** What the store may delete, by true time and by the room that it takes. Each deletion is judged as it happens. */

import { offsetInId } from "../../src/api/record/ids.ts";
import type { BrokerSettings } from "../../src/broker/settings.ts";
import type { Queues } from "../../src/store/queues/queues.ts";
import type { Store } from "../../src/store/store.ts";
import type { SimulatedClock } from "./simulated-clock.ts";
import type { SimulatedDisk } from "./simulated-disk.ts";
import { type Inode, PAGE_BYTES } from "./volume.ts";

const LOG_DIRECTORY = "/data/commitlog/";
const QUEUE_DIRECTORY = "/data/consumequeue";
/** The store counts blocks that it is about to take, so it can be full with a little less. */
const FULL_SHARE = 7 / 8;
/** What two segments of an eighth each, and the write that ends one, leave of a full store. */
const LEAST_KEPT_SHARE = 5 / 8;

/** What `maxSize` counts: the blocks on disk, but for the queues the store's own estimate. */
function countedBytes(disk: SimulatedDisk, queues: Queues | undefined): number {
  if (!queues) return disk.usedBytes;
  return disk.usedBytes - (disk.find(QUEUE_DIRECTORY)?.usedPages ?? 0) * PAGE_BYTES + queues.diskBytes;
}

export class RetentionModel {
  readonly #settings: BrokerSettings;
  /** For each segment, by number, when the newest message that is known to be in it was sent. */
  readonly #newest = new Map<number, number>();
  #clock: SimulatedClock;
  #store: Store | undefined;
  #droppableUpToMs = Number.NEGATIVE_INFINITY;
  /** The cutoff when `keepUnconsumed` took hold. Unset while it may be off. */
  #cutoffWhenKeptMs: number | undefined;
  #mayKeepUnconsumed = false;

  constructor(settings: BrokerSettings, clock: SimulatedClock) {
    this.#settings = settings;
    this.#clock = clock;
  }

  /** A message that was sent after this must still be there. */
  get cutoffMs(): number {
    return Math.max(this.#expiredUpToMs, this.#droppableUpToMs);
  }

  /** The same, for a message that a group has yet to settle. */
  get unconsumedCutoffMs(): number {
    return this.#cutoffWhenKeptMs ?? this.cutoffMs;
  }

  /** A full store may have dropped what entered its queue up to this time. */
  get droppableUpToMs(): number {
    return this.#droppableUpToMs;
  }

  get mayKeepUnconsumed(): boolean {
    return this.#mayKeepUnconsumed;
  }

  get #expiredUpToMs(): number {
    return this.#clock.trueNow - (this.#settings.retention as number);
  }

  /** A start that is cut short may or may not have stored the setting that it was given. */
  noteStarting(clock: SimulatedClock, keepUnconsumed: boolean | undefined): void {
    this.#clock = clock;
    this.#store = undefined;
    // The stop may have taken messages back. The next check tells of those that are left.
    this.#newest.clear();
    if (keepUnconsumed === false) this.#cutoffWhenKeptMs = undefined;
    if (keepUnconsumed === true) this.#mayKeepUnconsumed = true;
  }

  noteStarted(store: Store, keepUnconsumed: boolean | undefined): void {
    this.#store = store;
    if (keepUnconsumed === true) this.#cutoffWhenKeptMs ??= this.cutoffMs;
    if (keepUnconsumed === false) this.#mayKeepUnconsumed = false;
  }

  noteStored(id: string, sentAtMs: number): void {
    const segment = Math.floor((offsetInId(id) as number) / (this.#settings.segmentSize as number));
    this.#newest.set(segment, Math.max(sentAtMs, this.#newest.get(segment) ?? sentAtMs));
  }

  /** Before each call that changes the disk. A disk that fails, or that others fill, can make any store full. */
  noteUsage(disk: SimulatedDisk, hadFault: boolean): void {
    const { whenFull, maxSize = Number.POSITIVE_INFINITY } = this.#settings;
    if (
      whenFull === "drop-oldest" &&
      (hadFault || countedBytes(disk, this.#store?.queues) >= maxSize * FULL_SHARE)
    )
      this.#droppableUpToMs = this.#clock.trueNow;
  }

  /** Before a file is removed. Gives the rule that this breaks, if any, or else whether it drops unexpired messages. */
  judgeRemoval(disk: SimulatedDisk, path: string, hadFault: boolean): string | boolean {
    // With an archive, a segment can go while its messages stay. Reading them back judges that.
    if (!path.startsWith(LOG_DIRECTORY) || this.#store?.format.hasArchive) return false;
    const { whenFull, maxSize = Number.POSITIVE_INFINITY, segmentSize } = this.#settings;
    const newestMs = this.#newest.get(Number(path.slice(LOG_DIRECTORY.length)) / (segmentSize as number));
    const segment = disk.find(path) as Inode | undefined;
    if (!segment || newestMs === undefined || newestMs <= this.#expiredUpToMs) return false;
    if (whenFull !== "drop-oldest")
      return `Deleted early: ${path} had ${newestMs - this.#expiredUpToMs} ms to go`;
    const keptBytes = countedBytes(disk, this.#store?.queues) - segment.blocks.size * PAGE_BYTES;
    if (hadFault || keptBytes >= maxSize * LEAST_KEPT_SHARE) return true;
    return `Dropped too much: without ${path} the store takes ${keptBytes} of ${maxSize} bytes`;
  }
}
