import { logger } from "../runtime/logging.ts";
import type { StorePaths } from "./directory.ts";
import type { Disk } from "./disk/disk.ts";
import { explainFailure, isOutOfSpace } from "./disk/files.ts";
import { controlDraft, type StoreEvent } from "./format/control.ts";
import { CONTROL_TOPIC } from "./format/topics.ts";
import { NEWEST_FORMAT, writeFormat } from "./format/version.ts";
import type { CommitLog } from "./log/commit-log.ts";
import type { Room, Writer } from "./log/writer.ts";
import type { Queues } from "./queues/queues.ts";
import type { Replication } from "./replication/replication.ts";

const log = logger("store", "format");

export interface StoreFormatParts {
  readonly disk: Disk;
  readonly paths: StorePaths;
  readonly log: CommitLog;
  readonly writer: Writer;
  readonly queues: Queues;
  readonly space: Pick<Room, "releaseReserve">;
  readonly replication?: Pick<Replication, "readableFormat"> | undefined;
}

/** The format version of an open store. It rises before the store first holds what the older one lacks. */
export class StoreFormat {
  readonly #parts: StoreFormatParts;
  #version: number;
  #rising: Promise<boolean> | undefined;

  constructor(parts: StoreFormatParts, version: number) {
    this.#parts = parts;
    this.#version = version;
  }

  /** The newest version that a record may have now. */
  get version(): number {
    return this.#version;
  }

  /** Moves to the newest version. False while a broker of the cluster cannot read it, or no block is free. */
  async raise(): Promise<boolean> {
    if (this.#version === NEWEST_FORMAT) return true;
    if ((this.#parts.replication?.readableFormat ?? NEWEST_FORMAT) < NEWEST_FORMAT) return false;
    this.#rising ??= this.#rise().finally(() => {
      this.#rising = undefined;
    });
    return this.#rising;
  }

  async #rise(): Promise<boolean> {
    const { paths, log: commitLog, writer, queues } = this.#parts;
    // The file goes first, since it is what makes an older release refuse the store before it changes anything.
    const isWritten = await this.#writeFile().catch((error: unknown) =>
      Promise.reject(explainFailure(error)),
    );
    if (!isWritten) return false;
    const draft = controlDraft({ type: "format" } satisfies StoreEvent, NEWEST_FORMAT);
    await writer.write("control", () => {
      commitLog.append(queues.of(CONTROL_TOPIC.store, 0), draft);
      this.#version = NEWEST_FORMAT;
    });
    log.info("The store in {root} now has format {version}, which older releases cannot open", {
      root: paths.root,
      version: NEWEST_FORMAT,
    });
    return true;
  }

  async #writeFile(): Promise<boolean> {
    const { disk, paths, space } = this.#parts;
    for (;;) {
      try {
        await writeFormat(disk, paths, NEWEST_FORMAT);
        return true;
      } catch (error) {
        if (!isOutOfSpace(error)) throw error;
        if (!(await space.releaseReserve())) return false;
      }
    }
  }
}
