import type { Broker } from "../broker/broker.ts";
import type { Clock } from "../runtime/clock.ts";
import { filesIn, readListed } from "../store/archive/copy.ts";
import { pathsOf, type StorePaths } from "../store/directory.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import { readRawBytes } from "../store/log/raw-reader.ts";
import { listSegments, type SegmentRange } from "../store/mapped/segment-names.ts";
import type { LogSource } from "../store/replication/copy-check.ts";
import { readEpochHistory } from "../store/replication/epoch-history.ts";
import { Replica } from "../store/replication/replica.ts";
import { Acknowledged } from "./acknowledged.ts";
import { noLeader } from "./refusals.ts";
import type { CopyPosition } from "./replication/fuller-copy.ts";
import { FETCH_BYTES } from "./replication/protocol.ts";

/** True also of a copy that counts as lost, such as one whose deletion a crash cut short. */
export async function hasRecords(paths: StorePaths): Promise<boolean> {
  if ((await listSegments(realDisk, paths.log)).length > 0) return true;
  return (await filesIn(realDisk, paths.archive)).length > 0;
}

/** This broker's files of one shard: who has them open, and what other brokers may read of them in any role. */
export class OwnCopy {
  readonly paths: StorePaths;
  readonly acknowledged: Acknowledged;
  /** Set while this broker leads the shard and takes its requests. The replica is then closed. */
  broker: Broker | undefined;
  readonly #shard: number;
  readonly #directory: string;
  readonly #clock: Clock;
  #replica: Replica | undefined;

  constructor(shard: number, directory: string, clock: Clock) {
    this.paths = pathsOf(directory);
    this.acknowledged = new Acknowledged(shard, directory);
    this.#shard = shard;
    this.#directory = directory;
    this.#clock = clock;
  }

  /** The part of the log that is whole and durable. */
  get segments(): SegmentRange {
    if (!this.broker) return this.#open.segments;
    const { log, files } = this.broker.store;
    return { directory: this.paths.log, segmentBytes: files.fileSize, start: log.start, end: log.highWater };
  }

  async openReplica(signal: AbortSignal, thorough = false): Promise<Replica> {
    await this.acknowledged.load();
    this.#replica ??= await Replica.open(this.#directory, {
      disk: realDisk,
      clock: this.#clock,
      thorough,
      signal,
    });
    // The saved offset trails, most of all in a copy that was just made. But only acknowledged writes are ever trimmed.
    this.acknowledged.note(this.#replica.start);
    return this.#replica;
  }

  async closeReplica(): Promise<void> {
    await using _ = this.#replica;
    this.#replica = undefined;
  }

  /** Errors are ignored: the saved offset may trail, and the log's own writes report a full or broken disk. */
  saveAcknowledged(): Promise<void> {
    this.acknowledged.note(this.broker?.store.log.highWater ?? 0);
    return this.acknowledged.save().catch(() => {});
  }

  /** A replica that has lost something has none. */
  position(): { readonly position?: CopyPosition } {
    const { epochs, end, loss } = this.#open;
    return loss ? {} : { position: { epochs, end, acknowledged: this.acknowledged.offset } };
  }

  /** Only acknowledged bytes are given, since no later leader changes those. */
  readonly readLog: LogSource = async (offset) => {
    const { directory, segmentBytes: fileSize, start, end: durable } = this.segments;
    const end = this.broker ? durable : Math.min(durable, this.acknowledged.offset);
    const history = await readEpochHistory(realDisk, this.paths);
    if (!history || !fileSize || offset < start || offset >= end)
      return { epochs: [], end, bytes: new Uint8Array() };
    const bytes = await readRawBytes(
      realDisk,
      { directory, fileSize },
      offset,
      Math.min(end, offset + FETCH_BYTES),
    );
    return { epochs: history.epochs, end, bytes };
  };

  async readArchive(name: string, position: number): Promise<Uint8Array> {
    const files = await filesIn(realDisk, this.paths.archive);
    return readListed(realDisk, this.paths.archive, () => ({ files, scrubbedTo: 0 }), name, position);
  }

  get #open(): Replica {
    if (this.#replica) return this.#replica;
    throw noLeader(this.#shard, "this broker's copy is between two roles");
  }
}
