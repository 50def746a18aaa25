import { type Clock, sleep } from "../../runtime/clock.ts";
import { BrokerError, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Throttle } from "../../runtime/throttle.ts";
import { MIB } from "../../runtime/units.ts";
import type { StorePaths } from "../../store/directory.ts";
import { realDisk } from "../../store/disk/real-disk.ts";
import type { SegmentRange } from "../../store/mapped/segment-names.ts";
import { type CheckPass, CopyCheck, type Unmended } from "../../store/replication/copy-check.ts";
import type { OtherCopies } from "./other-copies.ts";

const log = logger("cluster", "check");

/** For all the copies on one broker together. */
export const CHECK_BYTES_PER_SECOND: number = 32 * MIB;
/** A copy is being read for a fiftieth of the time at most. */
const REST_PER_PASS = 50;
const SHORTEST_REST_MS = 5000;
/** Another copy may be able to mend it by then. */
const LONGEST_REST_WITH_DAMAGE_MS = 600_000;

export interface BackgroundCheckOptions {
  readonly shard: number;
  readonly paths: StorePaths;
  readonly others: OtherCopies;
  readonly throttle: Throttle;
  readonly clock: Clock;
  /** For a file that cannot be mended in place. It is told after every pass that finds one. */
  onDamage(damage: BrokerError): void;
}

/** Checks one copy again and again, whether it leads or follows. */
export class BackgroundCheck {
  readonly #options: BackgroundCheckOptions;
  readonly #check: CopyCheck;
  /** What the last pass left, which the log has been told of. */
  #reported: ReadonlySet<string> = new Set();
  #nextAtMs = 0;

  constructor(options: BackgroundCheckOptions) {
    this.#options = options;
    this.#check = new CopyCheck(realDisk, options.paths);
  }

  /** Runs until it is disposed, which must come before the log is next cut. The next start goes on from there. */
  start(segments: () => SegmentRange): AsyncDisposable {
    const end = new AbortController();
    this.#check.noteEnd(segments().end);
    const running = this.#repeat(segments, end.signal);
    return {
      [Symbol.asyncDispose](): Promise<void> {
        end.abort();
        return running;
      },
    };
  }

  /** At full speed, the whole copy or only these segments' log. True if that is sound, or now is. */
  async mendNow(what: "copy" | "log", segments: SegmentRange, signal: AbortSignal): Promise<boolean> {
    const check = new CopyCheck(realDisk, this.#options.paths);
    const pass = this.#passOf(
      () => segments,
      signal,
      async () => signal.throwIfAborted(),
    );
    return what === "log" ? check.mendLog(pass) : (await check.run(pass)).length === 0;
  }

  async #repeat(segments: () => SegmentRange, signal: AbortSignal): Promise<void> {
    const { shard, throttle, clock } = this.#options;
    for (;;) {
      await sleep(clock, this.#nextAtMs - clock.elapsed(), signal);
      if (signal.aborted) return;
      const beganAtMs = clock.elapsed();
      let longestRestMs = LONGEST_REST_WITH_DAMAGE_MS;
      try {
        const unmended = await this.#check.run(
          this.#passOf(segments, signal, (bytes) => throttle.pay(bytes, signal)),
        );
        this.#report(unmended);
        if (unmended.length === 0) longestRestMs = Number.POSITIVE_INFINITY;
      } catch (error) {
        if (signal.aborted) return;
        log.warn("Could not check the copy of shard {shard}: {reason}", { shard, reason: messageOf(error) });
      }
      const restMs = Math.min(longestRestMs, REST_PER_PASS * (clock.elapsed() - beganAtMs));
      this.#nextAtMs = clock.elapsed() + Math.max(SHORTEST_REST_MS, restMs);
    }
  }

  #passOf(segments: () => SegmentRange, signal: AbortSignal, pace: CheckPass["pace"]): CheckPass {
    const { others } = this.#options;
    return {
      segments: segments(),
      start: () => segments().start,
      signal,
      pace,
      otherLogs: () => others.logs(signal),
      otherArchives: () => others.archives(signal),
    };
  }

  #report(unmended: readonly Unmended[]): void {
    const { shard, onDamage } = this.#options;
    for (const { kind, problem } of unmended) {
      if (!this.#reported.has(problem))
        log.error(
          kind === "file"
            ? "The copy of shard {shard} needs a file from its leader: {problem}"
            : "No running copy of shard {shard} could mend this, so it will be tried again: {problem}",
          { shard, problem },
        );
      if (kind === "file") onDamage(new BrokerError("store_damaged", { problem }));
    }
    this.#reported = new Set(unmended.map(({ problem }) => problem));
  }
}
