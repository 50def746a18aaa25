/** `npm run cluster -- [DIR] [FIRST_PORT]`: ZooKeeper and three brokers on this machine. Ctrl-C ends them. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../src/client/index.ts";
import { messageOf } from "../src/runtime/errors.ts";
import { parseSettings, wholeNumber } from "../src/runtime/settings.ts";
import { EXECUTABLE, ROOT } from "./project.ts";
import { freePort, untilHealthy } from "./serving.ts";
import { ZooKeeper } from "./zookeeper.ts";

const USAGE = "npm run cluster -- DIR FIRST_PORT";
/** The same at every run, so that printed commands stay right, and with room for more brokers below it. */
const ZOOKEEPER_PORT_OFFSET = 9;
const SETTLE_TIMEOUT_MS = 15_000;
const PORT = { port: { schema: wholeNumber(1, 65_000), default: 7481, help: "the first broker's port" } };

let isStopping = false;
const stopped = new Promise<void>((stop) => {
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.on(name, () => {
      isStopping = true;
      stop();
    });
  }
});

async function stop(broker: ChildProcess): Promise<void> {
  if ((broker.exitCode ?? broker.signalCode) === null)
    await Promise.all([once(broker, "exit"), broker.kill()]);
}

function commandOf({ spawnargs }: ChildProcess): string {
  const quoted = (word: string): string => `'${word.replaceAll("'", "'\\''")}'`;
  return spawnargs.map((word) => (/^[\w./:=+-]+$/.test(word) ? word : quoted(word))).join(" ");
}

/** Gives the process's line for the instructions. */
function watch(name: string, child: ChildProcess): string {
  child.on("exit", () => {
    if (!isStopping) console.log("%s", `\n${name} has ended. To start it again:\n  ${commandOf(child)}\n`);
  });
  return `  kill -9 ${child.pid}   # ${name}`;
}

/** The instructions come after the start's last log lines, or those would push them off the screen. */
async function untilSettled(urls: readonly string[]): Promise<void> {
  await using mq = connect(urls);
  for (const deadlineMs = performance.now() + SETTLE_TIMEOUT_MS; !isStopping; await sleep(100)) {
    const [{ shards }, { writable }] = await Promise.all([mq.cluster(), mq.status()]);
    const areWhole = shards.every(({ inSync, replicas }) => inSync.length === replicas.length);
    const areSpread = shards.every(({ leader, replicas }) => leader === replicas[0]);
    if ((writable && areWhole && areSpread) || performance.now() > deadlineMs) return sleep(300);
    // After a restart, whichever broker was back first leads everything.
    if (areWhole && !areSpread) await mq.electPreferred();
  }
}

async function run(folder: string = join(ROOT, "keelmq-data", "cluster"), givenPort?: string): Promise<void> {
  const directory = resolve(folder);
  const { port: firstPort } = parseSettings(PORT, { port: givenPort });
  const ports = [firstPort, firstPort + 1, firstPort + 2];
  const zookeeperPort = firstPort + ZOOKEEPER_PORT_OFFSET;
  for (const port of [...ports, zookeeperPort]) {
    await freePort(port).catch(() => {
      throw new Error(`Port ${port} is in use; stop what listens there, or choose others with ${USAGE}`);
    });
  }

  // Ctrl-C must not reach ZooKeeper, which the brokers need until they have stopped.
  await using zookeeper = await ZooKeeper.start(join(directory, "zookeeper"), undefined, {
    port: zookeeperPort,
    detached: true,
  });
  await using running = new AsyncDisposableStack();
  const urls = ports.map((port) => `http://127.0.0.1:${port}`);
  const brokers: ChildProcess[] = [];
  running.defer(async () => {
    isStopping = true;
    await Promise.all(brokers.map(stop));
  });
  for (const [index, url] of urls.entries()) {
    const store = join(directory, `broker-${index + 1}`);
    const args = ["serve", "--dir", store, "--port", new URL(url).port, "--zookeeper", zookeeper.address];
    const broker = spawn(EXECUTABLE, args, { stdio: ["ignore", "ignore", "pipe"], detached: true });
    brokers.push(broker);
    createInterface(broker.stderr).on("line", (line) => console.error("%s", `[${index + 1}] ${line}`));
    await untilHealthy(url, broker);
  }
  await untilSettled(urls);
  console.log(
    "%s",
    `
Three brokers and ZooKeeper are running, with their data in ${directory}.
Watch them at ${urls.at(-1)}/#/cluster and, in another terminal:

  export KEELMQ_URL=${urls.join()}
  dist/keelmq send orders hello
  dist/keelmq cluster

Then end one, and send and look again. A leader is replaced within about 6 s.

${brokers.map((broker, index) => watch(`Broker ${index + 1}`, broker)).join("\n")}
${watch("ZooKeeper", zookeeper.process as ChildProcess)}

Ctrl-C stops what was started here. The next run goes on with the same data.
`,
  );
  await stopped;
}

await run(...process.argv.slice(2)).catch((error: unknown) => {
  console.error(messageOf(error));
  process.exitCode = 1;
});
