import { type Clock, sleep } from "../../runtime/clock.ts";
import { MIB } from "../../runtime/units.ts";

/** Copying takes a quarter of the time, unless it needs more to stay this much faster than the writers. */
const REST_PER_WORK = 3;
const COPIED_PER_WRITTEN = 1.5;
/** Or a quiet hour would let the copy fall behind in a busy one. */
const MOST_SPARE_BYTES = 16 * MIB;
const LONGEST_REST_MS = 1000;
/** A copy that is nearly level hurries, since the shard is safer with it. */
const UNPACED_LAG_BYTES = 64 * MIB;
/** With no write for this long, the shard counts as idle. */
const IDLE_AFTER_MS = 1000;

/** Slows a copy that is far behind, for as long as its leader has writers and the copy still gains on them. */
export class RebuildPace {
  readonly #clock: Clock;
  readonly #signal: AbortSignal;
  #highWater: number | undefined;
  /** Copied beyond what the writes ask for. It is a running sum, since what is written during a rest counts too. */
  #spareBytes = 0;
  #archiveBytes = 0;
  #writtenAtMs = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock, signal: AbortSignal) {
    this.#clock = clock;
    this.#signal = signal;
  }

  /** After a fetch, which began at `beganAtMs` and took the copy's end from `from` to `to`. */
  async afterFetch(beganAtMs: number, from: number, to: number, highWater: number): Promise<void> {
    const writtenBytes = highWater - (this.#highWater ?? highWater);
    this.#highWater = highWater;
    if (writtenBytes > 0) this.#writtenAtMs = this.#clock.elapsed();
    const gainedBytes = to - from - COPIED_PER_WRITTEN * writtenBytes;
    this.#spareBytes = Math.min(MOST_SPARE_BYTES, this.#spareBytes + gainedBytes);
    if (highWater - to > UNPACED_LAG_BYTES && this.#spareBytes > 0) await this.#rest(beganAtMs);
  }

  /** As much of the archive as of the log goes unpaced. Reading a small file is mostly waiting, and earns no rest. */
  async afterArchiveRead(beganAtMs: number, bytes: number): Promise<void> {
    this.#archiveBytes += bytes;
    if (this.#archiveBytes > UNPACED_LAG_BYTES) await this.#rest(beganAtMs);
  }

  async #rest(workBeganAtMs: number): Promise<void> {
    const nowMs = this.#clock.elapsed();
    if (nowMs - this.#writtenAtMs > IDLE_AFTER_MS) return;
    await sleep(
      this.#clock,
      Math.min(LONGEST_REST_MS, REST_PER_WORK * (nowMs - workBeganAtMs)),
      this.#signal,
    );
  }
}
