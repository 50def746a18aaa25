import type { Clock } from "./clock.ts";
import { BrokerError } from "./errors.ts";
import { formatSize, KIB } from "./units.ts";

/** A peer has stalled when it takes longer than `STALL_TICKS` to move this much. */
const LEAST_PROGRESS_BYTES = 16 * KIB;
/** Counted in ticks of a timer, not read off the clock, so that a pause of this process is not blamed on a peer. */
const STALL_TICKS = 5;
const TICK_MS = 250;
const LONGEST_WAIT_MS = 30_000;

/** What one request or connection holds of a `PeerBudget`. */
export class Share {
  bytes = 0;
  movedBytes = 0;
  movedAtTick = 0;
}

interface Waiter {
  readonly share: Share;
  readonly bytes: number;
  admit(): void;
}

/**
 * Bounds memory that is held at a peer's pace: an answer until it is read, or a request until it has arrived. A plain
 * limit would let stalled peers lock the others out, so they are cut off, but only once another needs their room.
 */
export class PeerBudget {
  readonly limitBytes: number;
  readonly #clock: Clock;
  /** The shares that wait for their peers, the longest quiet first, each with the way to cut it off. */
  readonly #watched = new Map<Share, () => void>();
  readonly #waiters: Waiter[] = [];
  #usedBytes = 0;
  #admitsNewest = true;
  #tick = 0;
  #lastMovedAtTick = 0;
  #isTicking = false;

  constructor(limitBytes: number, clock: Clock) {
    this.limitBytes = limitBytes;
    this.#clock = clock;
  }

  get usedBytes(): number {
    return this.#usedBytes;
  }

  /** Adds to a share if there is room, or if cutting off stalled peers makes some. */
  take(share: Share, bytes: number): boolean {
    return this.#makeRoom(share, bytes, this.limitBytes, STALL_TICKS) && this.#add(share, bytes);
  }

  /** Like `take`, but cuts off the quietest peers whether they have stalled or not. */
  seize(share: Share, bytes: number): boolean {
    return this.#makeRoom(share, bytes, this.limitBytes, 0) && this.#add(share, bytes);
  }

  /** For bytes that cannot be refused. They may pass the limit, and at twice the limit any peer may be cut off. */
  force(share: Share, bytes: number): void {
    if (this.take(share, bytes)) return;
    this.#makeRoom(share, bytes, 2 * this.limitBytes, 0);
    this.#add(share, bytes);
  }

  /** Takes the bytes once there is room. Rejects with `overloaded` if none comes in time, or `signal` aborts. */
  wait(share: Share, bytes: number, signal: AbortSignal): Promise<void> {
    if (this.take(share, bytes)) return Promise.resolve();
    if (signal.aborted) return Promise.reject(this.#noRoom());
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        cancel();
        signal.removeEventListener("abort", giveUp);
        this.#waiters.splice(this.#waiters.indexOf(waiter), 1);
      };
      const giveUp = (): void => {
        leave();
        reject(this.#noRoom());
      };
      const waiter: Waiter = { share, bytes, admit: () => resolve(leave()) };
      const cancel = this.#clock.after(LONGEST_WAIT_MS, giveUp);
      signal.addEventListener("abort", giveUp);
      this.#waiters.push(waiter);
      this.#keepTicking();
    });
  }

  /** From now on the share waits for its peer. `cut` must let go of its memory; the share is empty by then. */
  watch(share: Share, cut: () => void): void {
    if (this.#watched.has(share)) return;
    this.#watched.set(share, cut);
    share.movedBytes = 0;
    share.movedAtTick = this.#lastMovedAtTick = this.#tick;
    this.#keepTicking();
  }

  unwatch(share: Share): void {
    this.#watched.delete(share);
  }

  /** The share's peer has sent or read this much more. */
  noteProgress(share: Share, bytes: number): void {
    share.movedBytes += bytes;
    const cut = share.movedBytes >= LEAST_PROGRESS_BYTES && this.#watched.get(share);
    if (!cut) return;
    this.unwatch(share);
    this.watch(share, cut);
  }

  /** Gives back all that a share holds beyond `keptBytes`. An empty share is no longer watched. */
  release(share: Share, keptBytes = 0): void {
    if (keptBytes === 0) this.unwatch(share);
    if (share.bytes <= keptBytes) return;
    this.#add(share, keptBytes - share.bytes);
    this.#admitWaiters();
  }

  #add(share: Share, bytes: number): true {
    share.bytes += bytes;
    this.#usedBytes += bytes;
    return true;
  }

  /** A share that is alone always fits, or one larger than the limit could never pass. */
  #fits(share: Share, bytes: number, ceilingBytes: number): boolean {
    return this.#usedBytes + bytes <= ceilingBytes || this.#usedBytes === share.bytes;
  }

  #makeRoom(share: Share, bytes: number, ceilingBytes: number, quietTicks: number): boolean {
    if (this.#fits(share, bytes, ceilingBytes)) return true;
    for (const [other, cut] of this.#watched) {
      if (this.#tick - other.movedAtTick < quietTicks) break;
      if (other === share || other.bytes === 0) continue;
      this.unwatch(other);
      this.#add(other, -other.bytes);
      cut();
      if (this.#fits(share, bytes, ceilingBytes)) return true;
    }
    return false;
  }

  /**
   * Serves the newest and the oldest waiter alternately, so a newcomer is not stuck behind stalled peers and
   * nobody starves.
   */
  #admitWaiters(): void {
    for (;;) {
      const waiter = this.#waiters.at(this.#admitsNewest ? -1 : 0);
      if (!waiter) return;
      const hasRoom = this.#makeRoom(waiter.share, waiter.bytes, this.limitBytes, STALL_TICKS);
      // The peer that was cut off to make room may have been the waiter's own.
      if (!this.#waiters.includes(waiter)) continue;
      if (!hasRoom) return;
      this.#add(waiter.share, waiter.bytes);
      this.#admitsNewest = !this.#admitsNewest;
      waiter.admit();
    }
  }

  /** Ticks stop once nobody waits and every peer counts as stalled. */
  #keepTicking(): void {
    if (this.#isTicking) return;
    this.#isTicking = true;
    const tick = (): void => {
      this.#tick++;
      this.#isTicking = false;
      this.#admitWaiters();
      if (this.#waiters.length > 0 || this.#tick - this.#lastMovedAtTick < STALL_TICKS) this.#keepTicking();
    };
    this.#clock.after(TICK_MS, tick, true);
  }

  #noRoom(): BrokerError {
    return new BrokerError("overloaded", {
      problem: `Answers that clients have yet to read already hold ${formatSize(this.#usedBytes)}`,
      remedy: "try again shortly, or ask for fewer messages at a time",
    });
  }
}
