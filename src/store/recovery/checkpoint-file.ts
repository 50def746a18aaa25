import { dirname } from "node:path";
import { getInt64, layout, setInt64 } from "../../api/record/layout.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { together, withFile } from "../disk/files.ts";
import { checksumOf } from "../format/record.ts";
import { memoryOf } from "../mapped/write-buffers.ts";

export const SLOT = layout([
  ["magic", "i32"],
  ["sequence", "i64"],
  ["flushed", "i64"],
  ["highWater", "i64"],
  ["dispatched", "i64"],
  ["checksum", "i32"],
]);
/** A page each, so that a torn write spoils one slot at most. */
const SLOT_SPACING_BYTES = 4096;
const FILE_BYTES = 2 * SLOT_SPACING_BYTES;
const MAGIC = 0x4b45454c; // "KEEL"

export const NOTHING_DISPATCHED = -1;

export interface Checkpoint {
  /** The log is durable at least up to here. */
  readonly flushed: number;
  readonly highWater: number;
  /** The derived files are durable up to here, and a snapshot gives the state at this offset. */
  readonly dispatched: number;
}

interface Slot extends Checkpoint {
  readonly sequence: number;
  readonly index: number;
}

function decode(file: Buffer, index: number): Slot | undefined {
  const { bytes, view } = memoryOf(file.subarray(index * SLOT_SPACING_BYTES));
  const { at } = SLOT;
  if (
    view.getInt32(at.magic) !== MAGIC ||
    view.getInt32(at.checksum) !== checksumOf(bytes.subarray(0, at.checksum))
  ) {
    return undefined;
  }
  const field = (name: keyof typeof at): number => getInt64(view, at[name]);
  return {
    index,
    sequence: field("sequence"),
    flushed: field("flushed"),
    highWater: field("highWater"),
    dispatched: field("dispatched"),
  };
}

function encode(checkpoint: Checkpoint, sequence: number): Uint8Array {
  const { bytes, view } = memoryOf(Buffer.alloc(SLOT.sizeBytes));
  view.setInt32(SLOT.at.magic, MAGIC);
  setInt64(view, SLOT.at.sequence, sequence);
  for (const name of ["flushed", "highWater", "dispatched"] as const)
    setInt64(view, SLOT.at[name], checkpoint[name]);
  view.setInt32(SLOT.at.checksum, checksumOf(bytes.subarray(0, SLOT.at.checksum)));
  return bytes;
}

async function newestSlot(file: DiskFile): Promise<Slot | undefined> {
  const bytes = Buffer.alloc(FILE_BYTES);
  await file.read(bytes, 0);
  const [first, second] = [decode(bytes, 0), decode(bytes, 1)];
  return (first?.sequence ?? -1) > (second?.sequence ?? -1) ? first : second;
}

/** Undefined if the file is missing, or neither slot is sound. */
export async function readCheckpoint(disk: Disk, path: string): Promise<Checkpoint | undefined> {
  return (await disk.stat(path)) && withFile(disk, path, "read", newestSlot);
}

/** Two checksummed slots. One is always durable and left alone, while the other is written. */
export class CheckpointFile {
  readonly #file: DiskFile;
  #sequence: number;
  #index: number;
  readonly #mutex = new Mutex();

  private constructor(file: DiskFile, newest: Slot | undefined) {
    this.#file = file;
    this.#sequence = newest?.sequence ?? 0;
    this.#index = newest ? 1 - newest.index : 0;
  }

  static async open(disk: Disk, path: string): Promise<CheckpointFile> {
    const file = await disk.open(path, "create");
    try {
      const newest = await newestSlot(file);
      // Written out whole, so that a full disk never stops a later checkpoint.
      if (!newest) await file.write(new Uint8Array(FILE_BYTES), 0);
      await together([file.sync(), disk.syncDirectory(dirname(path))]);
      return new CheckpointFile(file, newest);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  /** One that is not `durable` still outlives the process, and costs no flush. */
  write(checkpoint: Checkpoint, durable: boolean): Promise<void> {
    return this.#mutex.run(async () => {
      await this.#file.write(encode(checkpoint, ++this.#sequence), this.#index * SLOT_SPACING_BYTES);
      if (!durable) return;
      await this.#file.sync();
      this.#index = 1 - this.#index;
    });
  }

  close(): Promise<void> {
    return this.#file.close();
  }
}
