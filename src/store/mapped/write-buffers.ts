import { messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { MIB } from "../../runtime/units.ts";
import type { Disk, Mapping } from "../disk/disk.ts";

const log = logger("store", "buffers");

/** Memory that an encoder can write into. */
export interface Memory {
  readonly bytes: Buffer;
  readonly view: DataView;
}

export function memoryOf(bytes: Buffer): Memory {
  return { bytes, view: new DataView(bytes.buffer, bytes.byteOffset, bytes.length) };
}

// Four of these fit within the usual limit on locked memory, 8 MiB, with room for a second store.
const BUFFER_BYTES = MIB;
const BUFFER_COUNT = 4;

/** Locked buffers that take appends until a commit has written them to their file. */
export class WriteBufferPool {
  readonly #mappings: Mapping[];
  readonly #own: ReadonlySet<Memory>;
  readonly #free: Memory[];

  private constructor(mappings: Mapping[]) {
    this.#mappings = mappings;
    this.#free = mappings.map((mapping) => memoryOf(mapping.bytes));
    this.#own = new Set(this.#free);
  }

  static async create(disk: Disk, bufferBytes: number = BUFFER_BYTES): Promise<WriteBufferPool> {
    const length = Math.min(bufferBytes, BUFFER_BYTES);
    const mappings = Array.from({ length: BUFFER_COUNT }, () => disk.memory(length));
    await Promise.all(mappings.map((mapping) => mapping.lock())).catch((error: unknown) => {
      log.warn("Write buffers are not locked in memory: {reason}; raise ulimit -l", {
        reason: messageOf(error),
      });
    });
    return new WriteBufferPool(mappings);
  }

  /** A large batch or a burst gets ordinary memory. The store bounds how much can be waiting. */
  borrow(leastBytes: number): Memory {
    const pooledBytes = (this.#mappings[0] as Mapping).bytes.length;
    const pooled = leastBytes <= pooledBytes ? this.#free.pop() : undefined;
    return pooled ?? memoryOf(Buffer.allocUnsafeSlow(Math.max(leastBytes, pooledBytes)));
  }

  giveBack(memory: Memory): void {
    if (this.#own.has(memory)) this.#free.push(memory);
  }

  async close(): Promise<void> {
    await Promise.all(this.#mappings.map((mapping) => mapping.unmap()));
  }
}
