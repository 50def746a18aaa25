/** Brokers on loopback, each driven by its own client. */
import { run } from "../../scripts/project.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { BODY_SIZES } from "../bodies.ts";
import { Driver } from "../driver.ts";
import { type Broker, KEELMQ, PEERS } from "../peers.ts";
import { recyclePages } from "../recycle-pages.ts";
import type { Contender, Row, Target } from "../row.ts";
import { shared } from "../shared.ts";
import { batchSends, latency, reads, roundMs, singleSends, type Workload } from "../workloads.ts";

const TRIAL_MS = 200;
/** A round of a row that has no target. */
const BRIEF_MS = 400;
const JVM_WARM_UP_MS = 10_000;
const WARM_UP_MS = 3000;
const WARM_UP_MESSAGES = 200_000;
const READ = { messages: 200_000, bytes: 128 * MIB, fillMs: 4000 };

/** Runs some work on a started and warm broker. */
type Session = <T>(work: (driver: Driver) => Promise<T>) => Promise<T>;

export interface Plan {
  readonly better: Row["better"];
  readonly measure: Workload;
  readonly brief?: boolean;
  /** What picks the way of sending, if not `measure`. */
  readonly trial?: Workload;
  prepare?(driver: Driver, quick: boolean): Promise<unknown>;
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
  return ({ better, measure, brief, trial = measure, prepare }) => ({
    name,
    peer: PEERS.includes(broker),
    async start(dir, quick) {
      const session = await open(dir, quick);
      await session(async (driver) => {
        await chooseWay(driver, trial, better, quick ? 20 : TRIAL_MS);
        await prepare?.(driver, quick);
      });
      return {
        round(): Promise<number> {
          if (!quick && measure !== reads) recyclePages(dir);
          return session((driver) => measure(driver, brief && !quick ? BRIEF_MS : roundMs(quick)));
        },
        async [Symbol.asyncDispose](): Promise<void> {},
      };
    },
  });
}

const OURS = side(KEELMQ, true);
const FLUSHED = [...PEERS.map((peer) => side(peer, true)), OURS];
const AT_DEFAULTS = [
  ...PEERS.map((peer) => side(peer, false, `${peer.name}, default: ${peer.byDefault}`)),
  (plan: Plan) => ({ ...OURS(plan), name: `keelmq, default: ${KEELMQ.byDefault}` }),
  side(KEELMQ, false, "keelmq, async: not flushed"),
];

function row(name: string, plan: Plan, bars: Target["anyOf"], sides: typeof FLUSHED = FLUSHED): Row {
  const targets = name.endsWith("/1KiB") ? bars.map((bar) => ({ contender: "keelmq", anyOf: [bar] })) : [];
  return {
    name: `network/${name}`,
    unit: plan.measure === latency ? "ms" : "msg/s",
    better: plan.better,
    contenders: sides.map((enter) => enter({ ...plan, brief: targets.length === 0 })),
    targets,
  };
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

export const NETWORK_ROWS: readonly Row[] = [
  ...BODY_SIZES.map(([label, bytes]) =>
    row(`send/${label}`, { better: "higher", measure: singleSends(bytes) }, [
      { times: 1 },
      { times: 3, of: "RocketMQ" },
    ]),
  ),
  ...BODY_SIZES.map(([label, bytes]) =>
    row(`batch/${label}`, { better: "higher", measure: batchSends(bytes) }, [{ times: 2 }]),
  ),
  ...BODY_SIZES.map(([label, bytes]) => row(`read/${label}`, reading(bytes), [{ times: 1 }])),
  row("latency-p99/1KiB", { better: "lower", measure: latency }, [{ times: 1 }]),
  row("default-durability/send/1KiB", { better: "higher", measure: singleSends(KIB) }, [], AT_DEFAULTS),
  row("default-durability/batch/1KiB", { better: "higher", measure: batchSends(KIB) }, [], AT_DEFAULTS),
];
