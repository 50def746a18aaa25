/** Brokers on loopback, each driven by its own client. */
import { run } from "../../scripts/project.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { BODY_SIZES } from "../bodies.ts";
import { Driver } from "../driver.ts";
import { BARE_SERVER, type Broker, KEELMQ, PEERS } from "../peers.ts";
import { recyclePages } from "../recycle-pages.ts";
import type { Contender, Row } from "../row.ts";
import { shared } from "../shared.ts";
import {
  batchSends,
  latency,
  latencyRoundMs,
  otherPercentiles,
  reads,
  roundMs,
  singleSends,
  type Workload,
} from "../workloads.ts";

const TRIAL_MS = 200;
const JVM_WARM_UP_MS = 10_000;
const WARM_UP_MS = 3000;
const WARM_UP_MESSAGES = 200_000;
const READ = { messages: 200_000, bytes: 128 * MIB, fillMs: 4000 };

/** Runs some work on a started and warm broker. */
type Session = <T>(work: (driver: Driver) => Promise<T>) => Promise<T>;

export interface Plan {
  readonly better: Row["better"];
  readonly measure: Workload;
  readonly roundMs?: typeof roundMs;
  /** What picks the way of sending, if not `measure`. */
  readonly trial?: Workload;
  prepare?(driver: Driver, quick: boolean): Promise<unknown>;
  details?(driver: Driver): Promise<Record<string, number>>;
}

/** Tries each way in which the client can send, and leaves it set to the best. */
async function chooseWay(driver: Driver, trial: Workload, better: Row["better"], ms: number): Promise<void> {
  const ways = await driver.ask("ways");
  const figures: number[] = [];
  for (let way = 0; way < ways; way++) {
    await driver.ask("way", way);
    figures.push(await trial(driver, ms));
  }
  await driver.ask("way", figures.indexOf(better === "higher" ? Math.max(...figures) : Math.min(...figures)));
}

async function warmUp(driver: Driver, ms: number): Promise<void> {
  const each = ms / (await driver.ask("ways"));
  await chooseWay(driver, batchSends(128, WARM_UP_MESSAGES), "higher", Math.ceil(each * 0.2));
  await chooseWay(driver, singleSends(128), "higher", Math.ceil(each * 0.8));
}

export function side(
  broker: Broker,
  flushed: boolean,
  name: string = broker.name,
): (plan: Plan) => Contender {
  const open = shared<Session>(async (dir, quick, stack) => {
    const { server, client } = await broker.start(dir, flushed);
    stack.use(server);
    const driver = stack.use(await Driver.start(client));
    if (!quick) await warmUp(driver, broker.jvm ? JVM_WARM_UP_MS : WARM_UP_MS);
    return async (work) => {
      const result = await work(driver);
      // Otherwise the next contender would pay for writing back this one's pages.
      run(["sync"]);
      return result;
    };
  });
  return ({ better, measure, roundMs: lengthMs = roundMs, trial = measure, prepare, details }) => ({
    name,
    role: PEERS.includes(broker) ? "peer" : broker === BARE_SERVER ? "ceiling" : "subject",
    async start(dir, quick) {
      const session = await open(dir, quick);
      await session(async (driver) => {
        await chooseWay(driver, trial, better, quick ? 20 : TRIAL_MS);
        await prepare?.(driver, quick);
      });
      return {
        round(): Promise<number> {
          if (!quick && measure !== reads) recyclePages(dir);
          return session((driver) => measure(driver, lengthMs(quick)));
        },
        details: details && (() => session(details)),
        async [Symbol.asyncDispose](): Promise<void> {},
      };
    },
  });
}

const OURS = side(KEELMQ, true);
const FLUSHED = [...PEERS.map((peer) => side(peer, true)), OURS, side(BARE_SERVER, true)];
const AT_DEFAULTS = [
  ...PEERS.map((peer) => side(peer, false, `${peer.name}, default: ${peer.byDefault}`)),
  (plan: Plan) => ({ ...OURS(plan), name: `keelmq, default: ${KEELMQ.byDefault}` }),
  side(KEELMQ, false, "keelmq, async: not flushed"),
];

/** `times` is the target against the best peer. */
function row(name: string, plan: Plan, times?: number, sides: typeof FLUSHED = FLUSHED): Row {
  return {
    name: `network/${name}`,
    unit: plan.measure === latency ? "ms" : "msg/s",
    better: plan.better,
    contenders: sides.map((enter) => enter(plan)),
    targets: times === undefined ? [] : [{ contender: "keelmq", times }],
  };
}

export function rateOf(measure: Workload): Plan {
  return { better: "higher", measure };
}

export function reading(bytes: number): Plan {
  const fill = batchSends(bytes, Math.min(READ.messages, READ.bytes / bytes));
  return {
    better: "higher",
    measure: reads,
    trial: batchSends(128),
    async prepare(driver, quick) {
      await fill(driver, quick ? roundMs(quick) : READ.fillMs);
      if (!quick) await reads(driver, TRIAL_MS);
    },
  };
}

/** The targets are in the order of `BODY_SIZES`. */
function bySize(name: string, plan: (bytes: number) => Plan, times: readonly number[]): Row[] {
  return BODY_SIZES.map(([label, bytes], index) => row(`${name}/${label}`, plan(bytes), times[index]));
}

function atDefaults(name: string, measure: Workload): Row {
  return row(`default-durability/${name}/1KiB`, rateOf(measure), undefined, AT_DEFAULTS);
}

const LATENCY: Plan = {
  better: "lower",
  measure: latency,
  roundMs: latencyRoundMs,
  details: otherPercentiles,
};

export const NETWORK_ROWS: readonly Row[] = [
  ...bySize("send", (bytes) => rateOf(singleSends(bytes)), [1.5, 3, 1]),
  row("one-at-a-time/1KiB", rateOf(singleSends(KIB, 1)), 1),
  ...bySize("batch", (bytes) => rateOf(batchSends(bytes)), [2, 2, 1]),
  ...bySize("read", reading, [1, 1.2, 1]),
  row("latency-p99/1KiB", LATENCY, 1),
  atDefaults("send", singleSends(KIB)),
  atDefaults("batch", batchSends(KIB)),
];
