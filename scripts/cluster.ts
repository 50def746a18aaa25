/** `npm run cluster`: ZooKeeper and three brokers on this machine, to try a cluster. Ctrl-C ends them. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";
import { messageOf } from "../src/runtime/errors.ts";
import { EXECUTABLE, ROOT } from "./project.ts";
import { untilHealthy } from "./serving.ts";
import { ZooKeeper } from "./zookeeper.ts";

const [directory = join(ROOT, "keelmq-data", "cluster"), firstPort = "7481"] = process.argv.slice(2);
const stopped = Promise.race(
  ["SIGINT", "SIGTERM"].map((name) => new Promise((stop) => process.on(name, stop))),
);

async function stop(broker: ChildProcess): Promise<void> {
  if ((broker.exitCode ?? broker.signalCode) === null)
    await Promise.all([once(broker, "exit"), broker.kill()]);
}

async function run(): Promise<void> {
  await using running = new AsyncDisposableStack();
  const zookeeper = running.use(await ZooKeeper.start(join(directory, "zookeeper")));
  const urls: string[] = [];
  const facts: string[] = [];
  for (const number of [1, 2, 3]) {
    const port = String(Number(firstPort) + number - 1);
    const args = [
      "serve",
      "--dir",
      join(directory, `broker-${number}`),
      "--port",
      port,
      "--zookeeper",
      zookeeper.address,
    ];
    const broker = running.adopt(spawn(EXECUTABLE, args, { stdio: ["ignore", "ignore", "pipe"] }), stop);
    createInterface(broker.stderr).on("line", (line) => console.error("%s", `[${number}] ${line}`));
    urls.push(`http://127.0.0.1:${port}`);
    await untilHealthy(urls.at(-1) as string, broker);
    facts.push(
      `Broker ${number} is process ${broker.pid}, at ${urls.at(-1)}:\n  ${broker.spawnargs.join(" ")}`,
    );
  }
  console.log(`
${facts.join("\n")}

In another terminal:
  export KEELMQ_URL=${urls.join()}
  dist/keelmq send orders hello
  dist/keelmq cluster

Then kill a broker, look again, and start it with its command line above.`);
  await stopped;
}

await run().catch((error: unknown) => {
  console.error(messageOf(error));
  process.exitCode = 1;
});
