/** What a workload is. To add one, write a file like message-workload.ts and list it in simulation.ts. */

import type { Broker } from "../../src/broker/broker.ts";
import type { RetentionModel } from "./retention-model.ts";
import type { SimulatedClock } from "./simulated-clock.ts";
import type { SimulatedDisk } from "./simulated-disk.ts";
import type { Tally } from "./simulation.ts";

/** One process, from its start until it is stopped. */
export interface Life {
  readonly broker: Broker;
  readonly clock: SimulatedClock;
  readonly disk: SimulatedDisk;
  readonly retention: RetentionModel;
  readonly tally: Tally;
  /** An acknowledgement that comes after the stop reached nobody. */
  isAlive(): boolean;
  /** The way to await the broker within `act`: the calls of a stopped process never end. */
  until<T>(work: Promise<T>): Promise<T>;
  /** Lets time pass in one go, and then runs what has fallen due. */
  pass(ms: number): Promise<void>;
  /** Throws the error, unless a fault of the disk explains it. */
  excuse(error: unknown): void;
}

export interface Stop {
  readonly keptPageCache: boolean;
  /** The store took the log for durable up to here. */
  readonly flushedOffset: number;
}

export interface Workload {
  /** Does one thing, and may leave it under way. */
  act(life: Life): Promise<void>;
  /** `close()` has resolved. */
  noteClosed(): void;
  noteStopped(stop: Stop): void;
  /** Compares a broker that has just started with the model, which then carries on from what survived. */
  check(life: Life): Promise<void>;
}
