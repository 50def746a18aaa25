import { logger } from "../../runtime/logging.ts";
import { countWhile } from "../../runtime/search.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { forEachQueue } from "../queues/for-each.ts";
import { ArchiveContext, ArchiveFile } from "./archive-file.ts";
import { type ArchiveEntry, type Catalog, type CatalogChange, changedCatalog } from "./catalog.ts";
import type { QueuePart } from "./contents.ts";
import type { ArchiveDamage } from "./frames.ts";

const log = logger("store", "archive");

/** What one file holds of one queue. */
export interface ArchivedPart extends QueuePart {
  readonly file: ArchiveFile;
}

interface QueueName {
  readonly topic: string;
  readonly queueId: number;
}

/** The records that have outlived their segments. It knows what is stored, and nothing of who may see it. */
export class Archive {
  /** As the log has it, up to its last record. */
  catalog: Catalog;
  /** Records below this log offset are in the archive, or may be on their way there. */
  frontier = 0;
  /** Rises whenever records move or go. A read that overlaps that may have failed for it, and is made again. */
  version = 0;
  readonly #context: ArchiveContext;
  readonly #damaged = new WeakSet<ArchiveFile>();
  #files: readonly ArchiveFile[] = [];
  /** By topic and queue, each list oldest first. */
  #parts = new Map<string, Map<number, ArchivedPart[]>>();

  private constructor(
    disk: Disk,
    paths: StorePaths,
    catalog: Catalog,
    onDamage: (damage: ArchiveDamage) => void,
  ) {
    this.catalog = catalog;
    this.#context = new ArchiveContext(disk, paths.archive, (damage, file) => {
      // A file that has been replaced is deleted under its last readers.
      if (!this.catalog.files.includes(file.entry)) return;
      if (!this.#damaged.has(file)) log.error("{damage}", { damage: damage.message });
      this.#damaged.add(file);
      onDamage(damage);
    });
  }

  /** Reads each file's summary. Throws `store_damaged` if a file is missing, or cannot tell what it holds. */
  static async open(
    disk: Disk,
    paths: StorePaths,
    catalog: Catalog,
    onDamage: (damage: ArchiveDamage) => void = () => {},
  ): Promise<Archive> {
    const archive = new Archive(disk, paths, catalog, onDamage);
    archive.#use(await archive.openFiles(catalog.files));
    return archive;
  }

  /** Oldest first. */
  get files(): readonly ArchiveFile[] {
    return this.#files;
  }

  get diskBytes(): number {
    return this.#files.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  get topics(): string[] {
    return [...this.#parts.keys()];
  }

  isDamaged(file: ArchiveFile): boolean {
    return this.#damaged.has(file);
  }

  hasTopic(topic: string): boolean {
    return this.#parts.has(topic);
  }

  /** The files that have records of a topic, oldest first. */
  filesOf(topic: string): readonly ArchiveFile[] {
    const queues = [...(this.#parts.get(topic)?.values() ?? [])];
    return [...new Set(queues.flat().map(({ file }) => file))].sort((a, b) => a.from - b.from);
  }

  /** The parts of a queue that reach into the offsets from `from` up to `to`, oldest first. */
  partsOf({ topic, queueId }: QueueName, from = 0, to: number = Number.POSITIVE_INFINITY): ArchivedPart[] {
    const parts = this.#parts.get(topic)?.get(queueId) ?? [];
    const count = (isBefore: (part: ArchivedPart) => boolean): number =>
      countWhile(parts.length, (index) => isBefore(parts[index] as ArchivedPart));
    return from < to
      ? parts.slice(
          count(({ lastOffset }) => lastOffset < from),
          count(({ firstOffset }) => firstOffset < to),
        )
      : [];
  }

  fileAt(logOffset: number): ArchiveFile | undefined {
    const files = this.#files;
    const file = files[countWhile(files.length, (index) => (files[index] as ArchiveFile).to <= logOffset)];
    return file && file.from <= logOffset ? file : undefined;
  }

  async openFiles(entries: readonly ArchiveEntry[]): Promise<ArchiveFile[]> {
    const files: ArchiveFile[] = [];
    await forEachQueue(
      [...entries],
      undefined,
      async (entry) => void files.push(await ArchiveFile.open(this.#context, entry)),
    );
    return files;
  }

  /** In the step that appends the change to the log. `added` are its new files, opened. */
  apply(change: CatalogChange, added: readonly ArchiveFile[]): void {
    this.catalog = changedCatalog(this.catalog, change);
    this.#use([...this.#files.filter(({ name }) => !change.removed?.includes(name)), ...added]);
  }

  #use(files: ArchiveFile[]): void {
    this.#files = files.sort((a, b) => a.from - b.from);
    this.#parts = new Map();
    this.version++;
    for (const file of files) {
      for (const part of file.queues) {
        const queues = this.#parts.get(part.topic) ?? new Map<number, ArchivedPart[]>();
        const parts = queues.get(part.queueId) ?? [];
        parts.push({ ...part, file });
        this.#parts.set(part.topic, queues.set(part.queueId, parts));
      }
    }
  }
}
