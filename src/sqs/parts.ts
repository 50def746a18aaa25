import type { Keelmq } from "../api/types.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Queues } from "./queues.ts";

/** What the actions work with. */
export interface Parts {
  /** It checks no rights, so each action does. In a cluster, it routes. */
  readonly broker: Keelmq;
  readonly clock: Clock;
  readonly queues: Queues;
}
