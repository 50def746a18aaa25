import { messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { MIB } from "../../runtime/units.ts";
import type { Bytes, Disk, Mapping } from "../disk/disk.ts";

const log = logger("store", "buffers");

/** Memory that an encoder can write into. */
export interface Memory {
  readonly bytes: Bytes;
  readonly view: DataView;
  /** The same bytes. On Bun, reading messages takes a third less time through this than through `view`. */
  readonly reader: Bytes;
  // Kept here because asking a typed array for them is a native call on Bun.
  readonly buffer: ArrayBufferLike;
  readonly byteOffset: number;
}

export function memoryOf(bytes: Bytes): Memory {
  const { buffer, byteOffset } = bytes;
  const reader = Buffer.from(buffer, byteOffset, bytes.length);
  return { bytes, view: new DataView(buffer, byteOffset, bytes.length), reader, buffer, byteOffset };
}

// Four of these fit within the usual limit on locked memory, 8 MiB, with room for a second store.
const BUFFER_BYTES = MIB;
const BUFFER_COUNT = 4;
/** Some unlocked buffers are kept after a burst, since fresh memory costs a fault for each page. */
const MOST_FREE_BUFFERS = 16;

/** Buffers that take appends until a commit has written them to their file. */
export class WriteBufferPool {
  readonly #mappings: Mapping[];
  readonly #bufferBytes: number;
  readonly #own: ReadonlySet<Memory>;
  readonly #free: Memory[];

  private constructor(mappings: Mapping[], bufferBytes: number) {
    this.#bufferBytes = bufferBytes;
    this.#mappings = mappings;
    this.#free = mappings.map((mapping) => memoryOf(mapping.view(0, bufferBytes)));
    this.#own = new Set(this.#free);
  }

  /** Buffers that are not locked take no memory until they are used. */
  static async create(
    disk: Disk,
    bufferBytes: number = BUFFER_BYTES,
    locks = true,
  ): Promise<WriteBufferPool> {
    const length = Math.min(bufferBytes, BUFFER_BYTES);
    await using unfinished = new AsyncDisposableStack();
    const mappings = Array.from({ length: BUFFER_COUNT }, () =>
      unfinished.adopt(disk.memory(length), (mapping) => mapping.unmap()),
    );
    await Promise.all(mappings.map((mapping) => locks && mapping.lock())).catch((error: unknown) => {
      log.warn("Write buffers are not locked in memory: {reason}; raise ulimit -l", {
        reason: messageOf(error),
      });
    });
    const pool = new WriteBufferPool(mappings, length);
    unfinished.move();
    return pool;
  }

  /** A large batch or a burst gets ordinary memory. The store bounds how much can be waiting. */
  borrow(leastBytes: number): Memory {
    const pooledBytes = this.#bufferBytes;
    const pooled = leastBytes <= pooledBytes ? this.#free.pop() : undefined;
    return pooled ?? memoryOf(Buffer.allocUnsafeSlow(Math.max(leastBytes, pooledBytes)));
  }

  giveBack(memory: Memory): void {
    if (this.#own.has(memory)) this.#free.push(memory);
    else if (memory.bytes.length === this.#bufferBytes && this.#free.length < MOST_FREE_BUFFERS)
      this.#free.unshift(memory);
  }

  async close(): Promise<void> {
    await Promise.all(this.#mappings.map((mapping) => mapping.unmap()));
  }
}
