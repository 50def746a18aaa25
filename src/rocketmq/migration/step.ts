import type { Timers } from "../../broker/deferred/timers.ts";
import type { Journal } from "../../broker/journal.ts";
import type { BrokerState } from "../../broker/state.ts";
import type { MigratingStore } from "../../store/message-store.ts";
import type { ConfigFiles } from "./config-files.ts";

/** An open store that takes appends, and has no users. */
export interface Parts {
  readonly store: MigratingStore;
  readonly state: BrokerState;
  readonly journal: Journal;
  readonly warn: (text: string) => void;
}

export interface ImportParts extends Parts {
  readonly transactionTimeoutMs: number;
}

export interface HandoverParts extends Parts {
  readonly timers: Timers;
}

/** One kind of state, on its way from RocketMQ and back. */
export interface Step {
  /**
   * Reads and checks RocketMQ's files before the store is touched, so a throw refuses the open. What it
   * returns runs after recovery, and one snapshot then makes the changes of all steps durable. A crash
   * before that repeats the import, so a step must allow for records that it has appended already.
   */
  prepareImport(config: ConfigFiles): Promise<(parts: ImportParts) => void | Promise<void>>;
  /** The first half of a handover. It ends nothing, since a start after a crash here imports nothing. */
  writeConfig(config: ConfigFiles, parts: Parts): Promise<void>;
  /** The second half: turns keelmq's records into RocketMQ's. A start after a crash here imports them. */
  giveBack?(parts: HandoverParts): Promise<void>;
}
