/** What a follower and its leader say to each other. The follower asks, and its next request acknowledges. */

import { MIB } from "../../runtime/units.ts";
import type { Listing } from "../../store/archive/listing.ts";
import type { Source } from "../../store/replication/replica.ts";

/** Under this path a broker serves other brokers, and nobody else. */
export const PEER_PATH = "/peer";
export const FETCH_BYTES = 8 * MIB;
/** More than the largest batch takes in the log. */
export const MOST_FETCH_BYTES = 512 * MIB;

/** A follower that copies more slowly than this is given up on. */
export const SLOWEST_BYTES_PER_MS = 1000;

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

/** Revisions of the leader's list of archive files, or -1. */
export interface ArchiveProgress {
  /** The follower has been told this list, */
  readonly archiveSeen: number;
  /** has all the files of this one, */
  readonly archiveHeld: number;
  /** and has deleted all that this one replaces, segments too. */
  readonly archiveTidied: number;
}

export interface ArchiveRead extends Greeting {
  readonly name: string;
  readonly offset: number;
}

export interface Fetch extends Greeting, ArchiveProgress {
  readonly term: string;
  /** Of the shard's node, as the follower last saw it. */
  readonly revision: number;
  /** The follower has flushed the log up to here, and wants what follows. */
  readonly offset: number;
  readonly mostBytes: number;
  readonly dispatched: number;
  /** 1 if what the leader last sent, from `offset` or of its archive, failed its checks. */
  readonly damaged: number;
}

/** The snapshot at `dispatched`, and the trim to `start`, both lie below `highWater`. */
export interface Marks {
  readonly highWater: number;
  readonly dispatched: number;
  readonly start: number;
  /** A leader that knows only the first format leaves it out. */
  readonly format?: number;
  /** Left out unless the shard has an archive, and the follower has not seen this list. */
  readonly archive?: Listing;
}

export interface Fetched extends Marks {
  /** From one segment. They may end inside a record. */
  readonly bytes: Uint8Array;
}
