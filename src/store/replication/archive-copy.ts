import { logger } from "../../runtime/logging.ts";
import { archivePath, type Catalog } from "../archive/catalog.ts";
import { type ArchiveSource, copyFile, filesIn, mendFile } from "../archive/copy.ts";
import { FrameFile } from "../archive/frame-file.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";

const log = logger("store", "replica");

/** A follower's archive files. It takes them from its leader as they are, and reads no record of them. */
export class ArchiveCopy {
  /** Why this copy should not lead if another can. Set by `check`, until the next `fetch` has done what it can. */
  fault: string | undefined;
  readonly #disk: Disk;
  readonly #directory: string;
  readonly #unchecked = new Set<string>();

  constructor(disk: Disk, paths: StorePaths) {
    this.#disk = disk;
    this.#directory = paths.archive;
  }

  /** Reads every file, and notes the damaged ones. */
  async check(signal: AbortSignal | undefined): Promise<void> {
    for (const entry of await filesIn(this.#disk, this.#directory)) {
      const file = new FrameFile(this.#disk, this.#directory, entry);
      const [damage] = await file.damagedStretches(signal);
      if (!damage) continue;
      this.#unchecked.add(file.name);
      this.fault = `its archive file ${file.path} is damaged at byte ${damage.position}`;
    }
  }

  /** Gets the files that it lacks, and the blocks that are damaged here. False if the source has one damaged too. */
  async fetch({ files }: Catalog, source: ArchiveSource): Promise<boolean> {
    const [disk, directory] = [this.#disk, this.#directory];
    const present = new Set(await disk.list(directory));
    let isSound = true;
    for (const entry of files) {
      const [name] = entry;
      const wasDamaged = this.#unchecked.has(name) && present.has(name);
      if (!present.has(name)) {
        this.#unchecked.add(name);
        await copyFile(disk, directory, entry, source);
      }
      if (!this.#unchecked.has(name)) continue;
      const path = archivePath(directory, name);
      if (!(await mendFile(disk, directory, entry, source))) {
        log.error("{path} is damaged, and so is the leader's copy of it", { path });
        isSound = false;
      } else if (wasDamaged) log.info("Mended {path} from the leader's copy", { path });
      this.#unchecked.delete(name);
    }
    this.fault = undefined;
    return isSound;
  }
}
