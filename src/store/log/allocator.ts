import { assert } from "../../runtime/errors.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { KIB, MIB } from "../../runtime/units.ts";
import { PADDING } from "../format/record.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { MappedFileQueue } from "../mapped/mapped-file-queue.ts";

const SPARE_SEGMENTS = 2;
// A quiet store takes little disk and memory; a busy one reserves in steps large enough to stay ahead.
const SMALLEST_STEP_BYTES = 256 * KIB;
const LARGEST_STEP_BYTES = 4 * MIB;
const STEPS_AHEAD = 3;

interface Demand extends PromiseWithResolvers<void> {
  readonly bytes: number;
}

/** Keeps blocks reserved ahead of the write position, and the next two segments made, off the append path. */
export class Allocator {
  readonly #files: MappedFileQueue;
  readonly #task: Task;
  readonly #onSpare: () => void;
  readonly #spares: MappedFile[] = [];
  readonly #firstOffset: number;
  #demand: Demand | undefined;
  #wakeAtOffset = 0;

  constructor(files: MappedFileQueue, scheduler: Scheduler, onSpare: () => void) {
    this.#files = files;
    this.#onSpare = onSpare;
    this.#firstOffset = files.maxOffset;
    this.#task = scheduler.schedule("allocate", (signal) => this.#work(signal));
  }

  get spares(): readonly MappedFile[] {
    return this.#spares;
  }

  /** Whether `bytes` can be written at once: in the last segment or, if they do not fit there, the next. */
  isReady(bytes: number): boolean {
    const last = this.#files.lastFile as MappedFile;
    const end = last.wrotePosition + bytes;
    if (end <= last.size) return end <= last.reservedPosition;
    return this.#canPad(last) && bytes <= (this.#spares[0]?.reservedPosition ?? 0);
  }

  /** Resolves when `isReady(bytes)`, or rejects with what stopped that. One caller at a time. */
  prepare(bytes: number): Promise<void> {
    assert(!this.#demand, "writers wait for room in turn");
    this.#demand = { bytes, ...Promise.withResolvers() };
    this.#task.wake();
    return this.#demand.promise;
  }

  noteWrittenTo(offset: number): void {
    if (offset >= this.#wakeAtOffset) this.#task.wake();
  }

  takeSpare(): MappedFile {
    this.#task.wake();
    return this.#spares.shift() as MappedFile;
  }

  /** Once the scheduler has stopped. Newest first, so that a crash leaves no hole. */
  async deleteSpares(): Promise<void> {
    const spares = this.#spares.splice(0).reverse();
    await Promise.all(spares.map((spare) => spare.shutdown()));
    for (const spare of spares) await spare.destroy();
  }

  async #work(signal: AbortSignal): Promise<void> {
    try {
      for (;;) {
        // The next step goes out before the writer resumes, and so runs while it writes.
        const step = signal.aborted ? undefined : this.#startStep();
        if (this.#demand && this.isReady(this.#demand.bytes)) this.#takeDemand()?.resolve();
        if (!step) return;
        await step;
      }
    } catch (error) {
      // Failing to get ahead troubles nobody yet. It is tried again when a writer needs the room.
      const demand = this.#takeDemand();
      if (demand && this.isReady(demand.bytes)) demand.resolve();
      else demand?.reject(error);
    } finally {
      this.#wakeAtOffset = this.#files.maxOffset + this.#stepBytes;
    }
  }

  #takeDemand(): Demand | undefined {
    const demand = this.#demand;
    this.#demand = undefined;
    return demand;
  }

  get #stepBytes(): number {
    const writtenBytes = this.#files.maxOffset - this.#firstOffset;
    return Math.min(LARGEST_STEP_BYTES, Math.max(SMALLEST_STEP_BYTES, writtenBytes / 2));
  }

  /** What a waiting writer needs comes first, and no more than that, since the disk may be nearly full. */
  #startStep(): Promise<void> | undefined {
    const last = this.#files.lastFile as MappedFile;
    const [next] = this.#spares;
    const needed = this.#demand && !this.isReady(this.#demand.bytes) ? this.#demand.bytes : 0;
    if (needed > 0) {
      if (last.wrotePosition + needed <= last.size) return last.reserve(last.wrotePosition + needed);
      if (!this.#canPad(last)) return last.reserve(last.wrotePosition + PADDING.sizeBytes);
      return next ? next.reserve(needed) : this.#makeSpare(last);
    }
    const step = this.#stepBytes;
    const wanted = last.wrotePosition + STEPS_AHEAD * step;
    if (last.reservedPosition < Math.min(last.size, wanted))
      return last.reserve(last.reservedPosition + step);
    if (next && next.reservedPosition < Math.min(next.size, wanted - last.size)) {
      return next.reserve(next.reservedPosition + step);
    }
    return this.#spares.length < SPARE_SEGMENTS ? this.#makeSpare(last) : undefined;
  }

  #canPad(file: MappedFile): boolean {
    return file.isFull || file.wrotePosition + PADDING.sizeBytes <= file.reservedPosition;
  }

  async #makeSpare(last: MappedFile): Promise<void> {
    const newest = this.#spares.at(-1) ?? last;
    const spare = await this.#files.openFile(newest.baseOffset + newest.size);
    spare.setPosition(0);
    this.#spares.push(spare);
    this.#onSpare();
  }
}
