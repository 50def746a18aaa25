import { shrink } from "../decisions.ts";
import type { ShardState } from "../zookeeper/nodes.ts";

/** A follower is dropped after this many ticks without catching up, and writes are refused a little later. */
export const TICKS_TO_LAG = 16;
const TICKS_TO_STALL = 20;

interface Progress {
  flushed: number;
  dispatched: number;
  /** The revision of the leader's archive that it has the files of, and the one that it has no others than. */
  archiveHeld: number;
  archiveTidied: number;
  /** Where the leader's log ended when this follower last caught up. Getting there counts as catching up again. */
  goal: number;
  /** Counted in ticks, not in time, so that a pause of the leader does not count against the follower. */
  ticksBehind: number;
}

/**
 * A leader's account of its followers. It reads no clock and calls nobody.
 * Invariant: `awaited` covers every broker that ZooKeeper has in sync, or may have by a write still under way.
 */
export class InSync {
  readonly #self: number;
  /** An earlier leader may have acknowledged anything below this. */
  readonly #termStart: number;
  readonly #progress = new Map<number, Progress>();
  /**
   * Followers on their way into the set. Writes wait for them too, so they stay caught up until ZooKeeper lists
   * them.
   */
  readonly #joining = new Set<number>();
  #members: readonly number[] = [];
  #revision = -1;
  #minInSync = Number.POSITIVE_INFINITY;

  constructor(self: number, termStart: number) {
    this.#self = self;
    this.#termStart = termStart;
  }

  get isTooSmall(): boolean {
    return this.#members.length < this.#minInSync;
  }

  /** What every awaited follower has flushed. */
  get copiedTo(): number {
    return this.isTooSmall ? 0 : Math.min(...this.#awaited.map((broker) => this.of(broker).flushed));
  }

  /** The awaited followers that have held writes up for too long. */
  get stalled(): number[] {
    return this.#awaited.filter((broker) => this.of(broker).ticksBehind > TICKS_TO_STALL);
  }

  /** The in-sync set without its lagging followers. Undefined if no follower can be dropped. */
  get shrunk(): number[] | undefined {
    const lags = (broker: number): boolean =>
      broker !== this.#self && this.of(broker).ticksBehind > TICKS_TO_LAG;
    const next = shrink(this.#members, lags, this.#minInSync);
    return next.length < this.#members.length || [...this.#joining].some(lags) ? next : undefined;
  }

  of(broker: number): Readonly<Progress> {
    return this.#progressOf(broker);
  }

  /** Once the node has a newer revision, no write based on an older one can still succeed, so nobody is joining. */
  noteState(
    { inSync, revision }: Pick<ShardState, "inSync"> & { revision: number },
    minInSync: number,
  ): void {
    this.#minInSync = minInSync;
    if (revision <= this.#revision) return;
    this.#revision = revision;
    this.#members = inSync;
    this.#joining.clear();
  }

  noteArchive(broker: number, archiveHeld: number, archiveTidied: number): void {
    Object.assign(this.#progressOf(broker), { archiveHeld, archiveTidied });
  }

  /** The awaited followers that have not got this far with the archive. */
  behindOn(step: "archiveHeld" | "archiveTidied", revision: number): number[] {
    return this.#awaited.filter((broker) => this.of(broker)[step] < revision);
  }

  /** True if the follower has caught up. */
  noteFetch(broker: number, flushed: number, dispatched: number, logEnd: number): boolean {
    const progress = Object.assign(this.#progressOf(broker), { flushed, dispatched });
    const wasInTime = progress.ticksBehind <= TICKS_TO_LAG;
    if (flushed < progress.goal) return false;
    const hasCaughtUp = flushed >= logEnd || (wasInTime && progress.goal > 0);
    Object.assign(progress, { goal: logEnd, ticksBehind: 0 });
    return hasCaughtUp;
  }

  /** For a follower that has caught up. Once it has every acknowledged write, this gives the set with it added. */
  admit(broker: number, highWater: number): number[] | undefined {
    const { flushed } = this.of(broker);
    if (this.#members.includes(broker) || flushed <= this.#termStart) return undefined;
    this.#joining.add(broker);
    return flushed >= highWater ? [...new Set([...this.#members, this.#self, broker])] : undefined;
  }

  tick(): void {
    for (const broker of this.#awaited) this.#progressOf(broker);
    for (const progress of this.#progress.values()) progress.ticksBehind++;
  }

  get #awaited(): number[] {
    return [...this.#members, ...this.#joining].filter((broker) => broker !== this.#self);
  }

  #progressOf(broker: number): Progress {
    const progress = this.#progress.get(broker) ?? {
      flushed: 0,
      dispatched: -1,
      archiveHeld: -1,
      archiveTidied: -1,
      goal: 0,
      ticksBehind: 0,
    };
    this.#progress.set(broker, progress);
    return progress;
  }
}
