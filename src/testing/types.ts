/** The public types of `keelmq/testing`. */
import type { ClusterOptions } from "../cluster/settings.ts";
import type { Duration, Time } from "../runtime/units.ts";
import type { OpenBroker, OpenOptions } from "../server/open.ts";

/** The options of `open`, except `reuse` and those of a cluster, and three of its own. */
export interface TestBrokerOptions extends Omit<OpenOptions, "reuse" | keyof ClusterOptions> {
  /** Where the clock starts. The default is 2030-01-01T00:00:00Z. */
  readonly now?: Time | undefined;
  /** In real time: how long a handler may run before the clock moves on without it. The default is 250 ms. */
  readonly handlerWait?: Duration | undefined;
  /** In real time: how long `idle` waits before it fails, as do `advance` at any one moment and a wait for a job. The default is 3 s. */
  readonly idleTimeout?: Duration | undefined;
}

/** The time of a test broker and its workers. It stands still until the test moves it, and `Date` is left alone. */
export interface TestClock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Resolves once all that falls due on the way has happened, each thing at its own time. */
  advance(duration: Duration): Promise<void>;
  /** Like `advance`. The time must not have passed. */
  advanceTo(time: Time): Promise<void>;
}

/** A broker in this process, with a clock that the test moves and a way to wait for workers. */
export interface TestBroker extends OpenBroker {
  readonly clock: TestClock;
  /**
   * Resolves once nothing is deliverable or running: in one group, in a topic's groups, or in all. It does not move
   * the clock, so it leaves what waits for a delay, a retry or a rate. After `idleTimeout` it rejects, and says why.
   */
  idle(topic?: string, group?: string): Promise<void>;
  /** For a handle from `jobs()`. */
  idle(jobs: { readonly topic: string; readonly group: string }): Promise<void>;
}
