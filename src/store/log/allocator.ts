import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { KIB, MIB } from "../../runtime/units.ts";
import { PADDING } from "../format/record.ts";
import { type MappedFile, PAGE_BYTES } from "../mapped/mapped-file.ts";
import type { MappedFileQueue } from "../mapped/mapped-file-queue.ts";

const SPARE_SEGMENTS = 2;
// A quiet store takes little disk and memory; a busy one reserves in steps large enough to stay ahead.
const SMALLEST_STEP_BYTES = 256 * KIB;
const LARGEST_STEP_BYTES = 4 * MIB;
/** A flush can queue behind one of these at the device. */
const LARGEST_PREWRITE_BYTES = MIB;
const STEPS_AHEAD = 3;

/** Thrown by an append that must wait for blocks. Nothing has been written. Not an Error: it needs no stack. */
export class NoRoom {
  readonly bytes: number;
  /** Set when the bytes are wanted in the next segment, whether or not they fit in this one. */
  readonly fresh: boolean;

  constructor(bytes: number, fresh = false) {
    this.bytes = bytes;
    this.fresh = fresh;
  }
}

interface Demand extends PromiseWithResolvers<void> {
  readonly need: NoRoom;
}

/** Keeps blocks reserved ahead of the write position, and the next two segments made, off the append path. */
export class Allocator {
  /** Lowered when space is short, so that what is left goes to those who need it. */
  aheadLimitBytes = 0;
  /** Where a segment will be ended early. Blocks past it would count against the store and hold nothing. */
  segmentBudgetBytes = Number.POSITIVE_INFINITY;
  /** Whether to write zeros to reserved blocks ahead of time, which makes small flushes faster. */
  prewrites = false;
  readonly #files: MappedFileQueue;
  readonly #task: Task;
  readonly #onSpare: () => void;
  readonly #spares: MappedFile[] = [];
  readonly #firstOffset: number;
  #demands: Demand[] = [];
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
  isReady(bytes: number, fresh = false): boolean {
    const last = this.#files.lastFile as MappedFile;
    const end = last.wrotePosition + bytes;
    if (end <= last.size && !fresh) return end <= last.reservedPosition;
    return this.#canPad(last) && bytes <= (this.#spares[0]?.reservedPosition ?? 0);
  }

  /** Resolves when the room is ready, or rejects with what stopped that. */
  prepare(need: NoRoom): Promise<void> {
    const demand = { need, ...Promise.withResolvers<void>() };
    this.#demands.push(demand);
    this.#task.wake();
    return demand.promise;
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
    const [newest] = spares;
    if (newest) await this.#files.removeUnfinished(newest.baseOffset + newest.size);
    for (const spare of spares) await spare.destroy();
  }

  async #work(signal: AbortSignal): Promise<void> {
    for (;;) {
      const met = this.#demands.filter(({ need }) => this.isReady(need.bytes, need.fresh));
      this.#demands = this.#demands.filter((demand) => !met.includes(demand));
      const [demand] = this.#demands;
      // The next step goes out before the writers resume, and so runs while they write.
      const step = signal.aborted ? undefined : demand ? this.#stepFor(demand.need) : this.#stepAhead();
      for (const { resolve } of met) resolve();
      if (!step) break;
      try {
        await step;
      } catch (error) {
        // A failure to reserve ahead affects no writer. It is tried again when one needs the room.
        if (demand) this.#demands.shift()?.reject(error);
        if (this.#demands.length === 0) break;
      }
    }
    this.#wakeAtOffset = this.#files.maxOffset + Math.max(PAGE_BYTES, this.#stepBytes);
  }

  get #stepBytes(): number {
    const writtenBytes = this.#files.maxOffset - this.#firstOffset;
    const largest = this.prewrites ? LARGEST_PREWRITE_BYTES : LARGEST_STEP_BYTES;
    return Math.min(largest, this.aheadLimitBytes, Math.max(SMALLEST_STEP_BYTES, writtenBytes / 2));
  }

  /** No more than the writer needs, since the disk may be nearly full. */
  #stepFor({ bytes, fresh }: NoRoom): Promise<void> {
    const last = this.#files.lastFile as MappedFile;
    if (last.wrotePosition + bytes <= last.size && !fresh) return last.reserve(last.wrotePosition + bytes);
    if (!this.#canPad(last)) return last.reserve(last.wrotePosition + PADDING.sizeBytes);
    return this.#spares[0]?.reserve(bytes) ?? this.#makeSpare(last);
  }

  #stepAhead(): Promise<void> | undefined {
    const last = this.#files.lastFile as MappedFile;
    const [next] = this.#spares;
    const step = this.#stepBytes;
    const budget = Math.ceil(this.segmentBudgetBytes);
    const wanted = Math.min(last.wrotePosition + STEPS_AHEAD * step, budget < last.size ? budget : Infinity);
    if (!last.isFull && last.reservedPosition < Math.min(last.size, wanted))
      return last.reserve(last.reservedPosition + step, "prepare", this.prewrites);
    if (next && next.reservedPosition < Math.min(next.size, wanted - last.size)) {
      return next.reserve(next.reservedPosition + step, "prepare", this.prewrites);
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
