/** What a seed decides before the first start: the settings, and which hazards the store will meet. */
import { BROKER_SETTINGS, type BrokerOptions, type BrokerSettings } from "../../src/broker/settings.ts";
import { parseSettings } from "../../src/runtime/settings.ts";
import type { Random } from "./random.ts";

export const MODES = [
  { flush: "sync", writeMode: "mapped" },
  { flush: "sync", writeMode: "buffered" },
  { flush: "async", writeMode: "mapped" },
  { flush: "async", writeMode: "buffered" },
];

/** The share of seeds that meet each. All at once in every seed, they would hide one another. */
const SHARES = {
  /** Disk calls of a start that take long. */
  stalls: 0.4,
  /** Steps of the clock, and sleeps and pauses of the machine. */
  steps: 0.3,
  /** Bits and sectors of derived files, between two lives. */
  damage: 0.3,
  /** The same, under a running broker. */
  liveDamage: 0.15,
  maxSize: 0.1,
  keepUnconsumed: 0.3,
  idempotencyKeys: 0.5,
  seeks: 0.3,
};

export type Hazard = keyof typeof SHARES;
export const HAZARDS = Object.keys(SHARES) as Hazard[];

export interface Scenario {
  readonly hazards: ReadonlySet<Hazard>;
  readonly settings: BrokerSettings;
  readonly queueFileBytes: number;
}

/** What is left out, each seed draws for itself. */
export interface Choices {
  readonly hazards?: readonly Hazard[] | undefined;
  readonly settings?: BrokerOptions;
}

export function scenarioOf(seed: number, random: Random, given: Choices): Scenario {
  const drawn = HAZARDS.filter((hazard) => random.chance(SHARES[hazard]));
  const hazards = new Set(given.hazards ?? drawn);
  const isBounded = hazards.has("maxSize");
  const settings = parseSettings(BROKER_SETTINGS, {
    ...MODES[seed % MODES.length],
    segmentSize: random.pick(["4KiB", "8KiB", "16KiB"]),
    maxPending: random.pick(["4KiB", "1MiB"]),
    retention: random.pick(["3s", "10s"]),
    transactionTimeout: "15s",
    deleteWhen: "any",
    cleanDelay: random.pick([0, 500]),
    cleanInterval: "1s",
    cleanPause: random.pick([0, 100]),
    warm: !isBounded && random.chance(0.1),
    ...(isBounded && {
      maxSize: "384KiB",
      whenFull: random.pick(["refuse", "drop-oldest", "drop-oldest"]),
      // One is under an eighth of `maxSize`, and the other must be ended early.
      segmentSize: random.pick(["16KiB", "256KiB"]),
      retention: "10m",
      cleanDelay: random.pick([0, "60s"]),
      cleanInterval: random.pick(["1s", "60s"]),
    }),
    ...given.settings,
  });
  return { hazards, settings, queueFileBytes: isBounded ? 4000 : random.pick([100, 400, 5000]) };
}
