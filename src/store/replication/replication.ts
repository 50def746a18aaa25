import type { BrokerError } from "../../runtime/errors.ts";

/** The other replicas of a store, as its leader sees them. Call its `noteReplication` whenever a figure changes. */
export interface Replication {
  /** It goes into every id. */
  readonly shard: number;
  /** Every replica that could take over has flushed the log up to here. The high-water mark stops at it. */
  readonly copiedTo: number;
  /** Set while a write could not be acknowledged. Those that wait then get `outcome_unknown`. */
  readonly refusal: BrokerError | undefined;
  /** The newest format that every broker of the cluster can read. */
  readonly readableFormat: number;
  /** There is more of the log to send. It is sent while this replica flushes. */
  noteCommitted(): void;
  /** Resolves once every replica that could take over has the archive's present files, and no others. */
  shareArchive?(newBytes: number, signal: AbortSignal): Promise<void>;
  /** The oldest segments have gone with no trim. It throws if another replica may have them, which would follow suit. */
  refuseLoss?(damage: BrokerError): void;
  /** An archive file is damaged here, and another replica may have it sound. */
  noteDamage?(damage: BrokerError): void;
}
