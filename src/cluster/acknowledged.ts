import { join } from "node:path";
import { BrokerError } from "../runtime/errors.ts";
import { Mutex } from "../runtime/mutex.ts";
import { pathsOf } from "../store/directory.ts";
import { readFile, replaceFile } from "../store/disk/files.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import type { Replica, Source } from "../store/replication/replica.ts";

/**
 * `keelmq/acknowledged`: a log offset below which this replica knows that every write was acknowledged.
 * A true leader has at least that much. One that has less was restored from an old backup, or ZooKeeper was.
 */
export class Acknowledged {
  offset = 0;
  readonly #shard: number;
  readonly #path: string;
  readonly #mutex = new Mutex();
  #saved: number | undefined;

  constructor(shard: number, directory: string) {
    this.#shard = shard;
    this.#path = join(pathsOf(directory).own, "acknowledged");
  }

  async load(): Promise<void> {
    this.#saved ??= this.offset = Number((await readFile(realDisk, this.#path))?.toString()) || 0;
  }

  note(offset: number): void {
    this.offset = Math.max(this.offset, offset);
  }

  save(): Promise<void> {
    return this.#mutex.run(async () => {
      const { offset } = this;
      if (offset === (this.#saved ?? offset)) return;
      await replaceFile(realDisk, this.#path, `${offset}\n`);
      this.#saved = offset;
    });
  }

  /** Call this before the replica is truncated to an offset. */
  lowerTo(offset: number): Promise<void> {
    this.offset = Math.min(this.offset, offset);
    return this.save();
  }

  /** Set if a leader lacks something that was acknowledged. */
  refusalOf(replica: Replica, leader: number, source: Source): BrokerError | undefined {
    const divergence = replica.divergenceFrom(source) ?? Number.POSITIVE_INFINITY;
    if (source.end >= this.offset && divergence >= Math.min(this.offset, replica.end)) return undefined;
    return new BrokerError("wrong_cluster", {
      problem: `Broker ${leader} leads shard ${this.#shard} but lacks acknowledged writes, so this copy is kept as it is. Was ZooKeeper, or that broker's disk, restored from a backup?`,
      remedy: `note the first broker that \`keelmq cluster\` says has them, stop every other broker that has a copy, and name that one to \`keelmq cluster force\`; naming ${leader} instead gives the writes up`,
    });
  }
}
