/** What a follower and its leader say to each other. The follower asks, and its next request acknowledges. */
import { MIB } from "../../runtime/units.ts";
import type { Source } from "../../store/replication/replica.ts";

/** Under this path a broker serves other brokers, and nobody else. */
export const PEER_PATH = "/peer";
export const FETCH_BYTES = 8 * MIB;
/** More than the largest batch takes in the log. */
export const MOST_FETCH_BYTES = 512 * MIB;

export function shardPath(shard: number): string {
  return `${PEER_PATH}/shards/${shard}`;
}

export interface Greeting {
  readonly broker: number;
  /** The leader's epoch, as the follower has it from ZooKeeper. */
  readonly epoch: number;
}

export interface Offer extends Source {
  /** Differs each time that the leader opens its store. A follower's offsets mean something only within one. */
  readonly term: string;
}

export interface Fetch extends Greeting {
  readonly term: string;
  /** Of the shard's node, as the follower last saw it. */
  readonly revision: number;
  /** The follower has flushed the log up to here, and wants what follows. */
  readonly offset: number;
  readonly mostBytes: number;
  readonly dispatched: number;
  /** 1 if what the leader last sent from `offset` failed its checks. */
  readonly damaged: number;
}

/** The snapshot at `dispatched`, and the trim to `start`, both lie below `highWater`. */
export interface Marks {
  readonly highWater: number;
  readonly dispatched: number;
  readonly start: number;
  /** A leader that knows only the first format leaves it out. */
  readonly format?: number;
}

export interface Fetched extends Marks {
  /** From one segment. They may end inside a record. */
  readonly bytes: Uint8Array;
}
