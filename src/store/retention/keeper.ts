import type { StoredRecord } from "../format/record.ts";

/** What fills a store, and what would free it. */
export interface Advice {
  readonly problem: string;
  readonly remedy: string;
}

/** A topic's records from this time and this log offset on stay for their idempotency keys, hidden or not. */
export interface KeptKeys {
  readonly sinceMs: number;
  readonly fromLogOffset: number;
}

/** Knows which of the log's records are still wanted. The cleaner asks it before every step. */
export interface Keeper {
  /**
   * The store's own retention has come for the records below a log offset or, if `expired` is false, it must make room.
   * False holds the segment back. In a store with an archive, whatever the keeper has not hidden is then archived.
   */
  beforeTrim(start: number, expired: boolean): Promise<boolean>;
  /** Told once the queues have followed the log's start. */
  afterTrim(): Promise<void>;
  /** Left out by a user whose store has no archive. */
  readonly archiving?: ArchiveKeeper;
}

export interface ArchiveKeeper {
  /** Whether some topic's messages can go before their segment has expired. */
  readonly hidesEarly: boolean;
  /** The size of the delayed and prepared messages, retries and dead letters, wherever they lie. */
  readonly heldBytes: number;
  /** Hides all that has expired by now, in the archive too. */
  hideExpired(): Promise<void>;
  /** Gives a floor to every queue with messages below a log offset, since its start will no longer be the log's. */
  beforeRetire(start: number): Promise<void>;
  /** The records that the state names, and that must stay although readers may not see them. Lowest first. */
  heldLogOffsets(): number[];
  /** Whether a delayed or prepared message's record, or a job's report, is still needed. */
  wantsParked(record: StoredRecord): Promise<boolean>;
  keptKeysOf(topic: string): KeptKeys | undefined;
  /** Asked before erased messages are removed, to stop holding any record that may quote them. */
  beforeScrub(): Promise<void>;
  adviseOnFullStore(): Promise<Advice | undefined>;
}
