import type { Store } from "../../store/store.ts";
import type { BrokerState } from "../state.ts";
import type { ConfigFiles } from "./config-files.ts";

/** An open store that takes appends, and has no users. */
export interface Parts {
  readonly store: Store;
  readonly state: BrokerState;
}

/** One kind of state, on its way from RocketMQ and back. */
export interface Step {
  /**
   * Reads and checks RocketMQ's files before the store is touched, so a throw refuses the open. What it
   * returns runs after recovery, and one snapshot then makes the changes of all steps durable. A crash
   * before that repeats the import, so a step must allow for records that it has appended already.
   */
  prepareImport(config: ConfigFiles): Promise<(parts: Parts) => void | Promise<void>>;
  /** Runs before the last snapshot, and may append. */
  handOver(config: ConfigFiles, parts: Parts): Promise<void>;
}
