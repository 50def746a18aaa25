import { logger } from "../../runtime/logging.ts";
import { archivePath, type Catalog } from "../archive/catalog.ts";
import { type ArchiveSource, copyFile, filesIn, mendFile, mendFromAny } from "../archive/copy.ts";
import { FrameFile } from "../archive/frame-file.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";

const log = logger("store", "replica");

export interface ArchiveSources {
  readonly leader: ArchiveSource;
  /** The other replicas that are running. They are asked only for blocks that the leader has damaged too. */
  others(): readonly ArchiveSource[];
}

/** A follower's archive files. It takes them from its leader as they are, and reads no record of them. */
export class ArchiveCopy {
  readonly #disk: Disk;
  readonly #directory: string;
  /** By name, where the first damage is. */
  readonly #damaged = new Map<string, number>();
  readonly #unchecked = new Set<string>();

  constructor(disk: Disk, paths: StorePaths) {
    this.#disk = disk;
    this.#directory = paths.archive;
  }

  /** Why this copy should not lead if another can. It lasts until `fetch` has done what it can. */
  get fault(): string | undefined {
    const [[name, position] = []] = this.#damaged;
    return name && `its archive file ${archivePath(this.#directory, name)} is damaged at byte ${position}`;
  }

  /** Reads every file, and notes the damaged ones. */
  async check(signal: AbortSignal | undefined): Promise<void> {
    for (const entry of await filesIn(this.#disk, this.#directory)) {
      const file = new FrameFile(this.#disk, this.#directory, entry);
      const [damage] = await file.damagedStretches(signal);
      if (damage) this.#damaged.set(file.name, damage.position);
    }
  }

  /** Gets the files that it lacks, and the blocks that are damaged here. False if the leader has one damaged too. */
  async fetch({ files }: Catalog, { leader, others }: ArchiveSources): Promise<boolean> {
    const [disk, directory] = [this.#disk, this.#directory];
    const present = new Set(await disk.list(directory));
    let isSound = true;
    for (const entry of files) {
      const [name] = entry;
      const wasDamaged = this.#damaged.has(name) && present.has(name);
      if (!present.has(name)) {
        this.#unchecked.add(name);
        await copyFile(disk, directory, entry, leader);
      }
      if (!wasDamaged && !this.#unchecked.has(name)) continue;
      const path = archivePath(directory, name);
      if (!(await mendFile(disk, directory, entry, leader))) {
        log.error("{path} is damaged, and so is the leader's copy of it", { path });
        isSound = false;
        await mendFromAny(disk, directory, entry, others());
      } else if (wasDamaged) log.info("Mended {path} from the leader's copy", { path });
      this.#unchecked.delete(name);
    }
    this.#damaged.clear();
    return isSound;
  }
}
