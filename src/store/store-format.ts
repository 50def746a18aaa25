import { BrokerError } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { Mutex } from "../runtime/mutex.ts";
import type { StorePaths } from "./directory.ts";
import type { Disk } from "./disk/disk.ts";
import { explainFailure, isOutOfSpace } from "./disk/files.ts";
import { controlDraft, type StoreEvent } from "./format/control.ts";
import { CONTROL_TOPIC } from "./format/topics.ts";
import { ARCHIVE_FORMAT, SECOND_FORMAT, writeFormat } from "./format/version.ts";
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
  readonly #rises = new Mutex();

  constructor(parts: StoreFormatParts, version: number) {
    this.#parts = parts;
    this.#version = version;
  }

  /** The newest version that a record may have now. */
  get version(): number {
    return this.#version;
  }

  get hasArchive(): boolean {
    return this.#version >= ARCHIVE_FORMAT;
  }

  /** False while a broker of the cluster keeps the store below a version. */
  canReach(version: number): boolean {
    return Math.max(this.#version, this.#parts.replication?.readableFormat ?? version) >= version;
  }

  /** Moves up to a version. False while a broker of the cluster cannot read it, or no block is free. */
  async raise(version: number = SECOND_FORMAT): Promise<boolean> {
    if (this.#version >= version) return true;
    if (!this.canReach(version)) return false;
    return this.#rises.run(() => this.#version >= version || this.#rise(version));
  }

  /** Like `raise`, for a call that cannot do without. `feature` names what was asked for. */
  async require(version: number, feature: string): Promise<void> {
    if (await this.raise(version)) return;
    const problem = `${feature} needs format ${version} of the store`;
    if (this.canReach(version))
      throw new BrokerError("store_full", {
        problem: `${problem}, and the volume has no room to record that`,
        remedy: "free some space",
      });
    throw new BrokerError("unsupported_format", {
      problem: `${problem}, and some broker of the cluster cannot read that`,
      remedy: "upgrade every broker, and try again",
    });
  }

  async #rise(version: number): Promise<boolean> {
    const { paths, log: commitLog, writer, queues } = this.#parts;
    // The file goes first, since it is what makes an older release refuse the store before it changes anything.
    const isWritten = await this.#writeFile(version).catch((error: unknown) =>
      Promise.reject(explainFailure(error)),
    );
    if (!isWritten) return false;
    const draft = controlDraft({ type: "format" } satisfies StoreEvent, version);
    await writer.write("control", () => {
      commitLog.append(queues.of(CONTROL_TOPIC.store, 0), draft);
      this.#version = version;
    });
    log.info("The store in {root} now has format {version}, which older releases cannot open", {
      root: paths.root,
      version,
    });
    return true;
  }

  async #writeFile(version: number): Promise<boolean> {
    const { disk, paths, space } = this.#parts;
    for (;;) {
      try {
        await writeFormat(disk, paths, version);
        return true;
      } catch (error) {
        if (!isOutOfSpace(error)) throw error;
        if (!(await space.releaseReserve())) return false;
      }
    }
  }
}
