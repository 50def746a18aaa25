/** One SQS client, against ElasticMQ in memory and against keelmq, flushed. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { javaCommand } from "../../scripts/java.ts";
import { run, scriptCommand } from "../../scripts/project.ts";
import { freePort } from "../../scripts/serving.ts";
import { Driver } from "../driver.ts";
import { assignments, SERVER_JVM } from "../peers.ts";
import { recyclePages } from "../recycle-pages.ts";
import type { Contender, Role, Row } from "../row.ts";
import { need, type Server, serve, serveKeelmq } from "../servers.ts";
import { shared } from "../shared.ts";
import { SQS_KEY } from "../sqs-client.ts";

const ELASTICMQ_VERSION = "1.7.1";
const LOOPBACK = "127.0.0.1";
const STEPS = ["send", "receive", "delete"] as const;
type Step = (typeof STEPS)[number];

/** A round is a number of messages, so that each server works on a queue of the same depth. */
interface Way {
  readonly name: string;
  readonly perCall: number;
  readonly messages: number;
}

const SINGLE: Way = { name: "single", perCall: 1, messages: 20_000 };
const BATCH: Way = { name: "batch", perCall: 10, messages: 50_000 };
const QUICK_MESSAGES = 200;
const WARM_UP_MESSAGES = 5000;

interface Side {
  readonly name: string;
  readonly role: Role;
  readonly warmUpMs: number;
  serve(dir: string, port: string): Promise<Server>;
}

/** This release listens on no other port: it has no page of statistics. */
const ELASTICMQ: Side = {
  name: `ElasticMQ ${ELASTICMQ_VERSION}, in memory`,
  role: "peer",
  warmUpMs: 60_000,
  serve(_, port) {
    need("javac", "a JDK, 17 or later");
    need("mvn", "Maven");
    const sources = [join(import.meta.dirname, "..", "java", "ElasticmqServer.java")] as const;
    const artifacts = ["elasticmq-server_2.13"];
    const command = javaCommand(
      { project: "elasticmq", version: ELASTICMQ_VERSION, artifacts, sources },
      SERVER_JVM,
    );
    const settings = assignments({
      "rest-sqs.bind-hostname": LOOPBACK,
      "rest-sqs.bind-port": port,
      "node-address.host": LOOPBACK,
      "node-address.port": port,
      "messages-storage.enabled": false,
    });
    return serve([...command, ...settings], `http://${LOOPBACK}:${port}`, "ElasticMQ is ready");
  },
};

/** ElasticMQ checks no signature, and neither does keelmq without keys. */
const KEELMQ: Side = {
  name: "keelmq, flushed",
  role: "subject",
  warmUpMs: 5000,
  serve: (dir, port) => serveKeelmq(dir, "--sqs-port", port),
};

const WITH_KEYS: Side = {
  ...KEELMQ,
  name: "keelmq with keys, flushed",
  serve(dir, port) {
    const keys = join(dir, "keys");
    writeFileSync(keys, `${SQS_KEY.id} ${SQS_KEY.secret}\n`, { mode: 0o600 });
    return serveKeelmq(join(dir, "store"), "--sqs-port", port, "--sqs-keys", keys);
  },
};

/** Takes messages through every step, and gives the rate of `measured`. The other steps go in batches. */
async function cycle(driver: Driver, measured: Step, { perCall }: Way, messages: number): Promise<number> {
  let rate = 0;
  for (const step of STEPS) {
    if (step === measured) rate = await driver.ask(`${step} ${perCall}`, messages);
    else await driver.ask(`${step} ${BATCH.perCall}`, messages);
  }
  return rate;
}

async function warmUp(driver: Driver, ms: number): Promise<void> {
  for (const endMs = performance.now() + ms; performance.now() < endMs; ) {
    for (const { perCall } of [SINGLE, BATCH]) {
      for (const step of STEPS) await driver.ask(`${step} ${perCall}`, WARM_UP_MESSAGES);
    }
  }
}

function enter({ name, role, warmUpMs, serve }: Side): (step: Step, way: Way) => Contender {
  const open = shared(async (dir, quick, stack) => {
    const port = String(await freePort());
    stack.use(await serve(dir, port));
    const driver = stack.use(
      await Driver.start(scriptCommand("bun", "bench/sqs-driver.ts", `http://${LOOPBACK}:${port}`)),
    );
    if (!quick) await warmUp(driver, warmUpMs);
    return driver;
  });
  return (step, way) => ({
    name,
    role,
    async start(dir, quick) {
      const driver = await open(dir, quick);
      return {
        async round(): Promise<number> {
          if (!quick && step === "send") recyclePages(dir);
          const rate = await cycle(driver, step, way, quick ? QUICK_MESSAGES : way.messages);
          // Otherwise the next contender would pay for writing back this one's pages.
          run(["sync"]);
          return rate;
        },
        async [Symbol.asyncDispose](): Promise<void> {},
      };
    },
  });
}

const SIDES = [ELASTICMQ, KEELMQ, WITH_KEYS].map(enter);

export const SQS_ROWS: readonly Row[] = [SINGLE, BATCH].flatMap((way) =>
  STEPS.map(
    (step): Row => ({
      name: `sqs/${step}/${way.name}/1KiB`,
      unit: "msg/s",
      better: "higher",
      contenders: SIDES.map((side) => side(step, way)),
      targets: [{ contender: "keelmq", times: 2 }],
    }),
  ),
);
