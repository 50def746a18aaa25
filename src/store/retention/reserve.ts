import type { Disk } from "../disk/disk.ts";
import { isOutOfSpace, withFile } from "../disk/files.ts";
import { PAGE_BYTES } from "../mapped/mapped-file.ts";

const RELEASED_SHARE = 1 / 16;

/** A file that holds blocks back from the volume, for work that must go on when another program has filled it. */
export class Reserve {
  /** What this process knows it to hold. */
  bytes = 0;
  readonly #disk: Disk;
  readonly #path: string;

  constructor(disk: Disk, path: string) {
    this.#disk = disk;
    this.#path = path;
  }

  /** False if the volume has too few blocks. */
  async resize(bytes: number): Promise<boolean> {
    try {
      if (bytes === 0) await this.#disk.remove(this.#path);
      else {
        await withFile(this.#disk, this.#path, "create", async (file) => {
          await file.resize(bytes);
          await file.reserve(0, bytes, "prepare");
        });
      }
    } catch (error) {
      if (isOutOfSpace(error)) return false;
      throw error;
    }
    this.bytes = bytes;
    return true;
  }

  /**
   * Gives a slice back to the volume, or says false if no more than `keptBytes` is left. Given all at once, it would
   * go to whichever program filled the volume.
   */
  async release(keptBytes = 0): Promise<boolean> {
    const { size = 0, allocatedBytes = 0 } = (await this.#disk.stat(this.#path)) ?? {};
    const leftBytes = Math.min(size, allocatedBytes);
    if (leftBytes <= keptBytes) return false;
    const bytes = Math.floor((leftBytes * (1 - RELEASED_SHARE)) / PAGE_BYTES) * PAGE_BYTES;
    this.bytes = bytes;
    await withFile(this.#disk, this.#path, "write", (file) => file.resize(bytes));
    return true;
  }
}
