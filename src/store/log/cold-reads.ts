import { type Clock, sleep } from "../../runtime/clock.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { MIB } from "../../runtime/units.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { MappedFileQueue } from "../mapped/mapped-file-queue.ts";

/** A flush can queue behind one step at the device. */
const STEP_BYTES = MIB;
/** A timer cannot wait for less. */
const SHORTEST_REST_MS = 1;
const LONGEST_REST_MS = 100;

export interface Range {
  readonly file: MappedFile;
  readonly position: number;
  readonly length: number;
}

export interface Loader {
  load(ranges: readonly Range[]): Promise<unknown>;
}

/** For one record, for which a send or a timer may be waiting. */
export const AT_ONCE: Loader = {
  load: (ranges) => Promise.all(ranges.map(({ file, position, length }) => file.load(position, length))),
};

/**
 * Brings ranges of the log into memory, a step at a time. While writers wait for flushes, readers get the disk for
 * half of the time at most: they rest for as long as they have read.
 */
export class ColdReads implements Loader {
  readonly #files: Pick<MappedFileQueue, "flushedOffset" | "maxOffset">;
  readonly #clock: Clock;
  readonly #writersWait: boolean;
  readonly #mutex = new Mutex();
  #owedRestMs = 0;

  /** `writersWait` is set if writers wait for their flushes. */
  constructor(
    files: Pick<MappedFileQueue, "flushedOffset" | "maxOffset">,
    clock: Clock,
    writersWait: boolean,
  ) {
    this.#files = files;
    this.#clock = clock;
    this.#writersWait = writersWait;
  }

  /** Readers take turns step by step, so a large page does not hold up a small one. */
  async load(ranges: readonly Range[]): Promise<void> {
    for (const step of stepsOf(ranges)) await this.#mutex.run(() => this.#loadStep(step));
  }

  async #loadStep(ranges: readonly Range[]): Promise<void> {
    const clock = this.#clock;
    if (this.#owedRestMs >= SHORTEST_REST_MS) {
      await sleep(clock, Math.min(this.#owedRestMs, LONGEST_REST_MS));
      this.#owedRestMs = 0;
    }
    const { flushedOffset } = this.#files;
    const beganAtMs = clock.elapsed();
    await AT_ONCE.load(ranges);
    if (this.#writersWait && this.#files.maxOffset > flushedOffset)
      this.#owedRestMs += clock.elapsed() - beganAtMs;
  }
}

function* stepsOf(ranges: readonly Range[]): Generator<Range[]> {
  let step: Range[] = [];
  let roomBytes = STEP_BYTES;
  for (const { file, position, length } of ranges) {
    for (let done = 0; done < length; ) {
      const taken = Math.min(length - done, roomBytes);
      step.push({ file, position: position + done, length: taken });
      done += taken;
      roomBytes -= taken;
      if (roomBytes > 0) continue;
      yield step;
      [step, roomBytes] = [[], STEP_BYTES];
    }
  }
  if (step.length > 0) yield step;
}
