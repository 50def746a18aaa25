/** Three brokers with their default settings, and a ZooKeeper, all on this machine. */
import { ok } from "node:assert";
import { join } from "node:path";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { ZooKeeper } from "../scripts/zookeeper.ts";
import { connect, type Keelmq } from "../src/client/index.ts";
import { type Server, serveKeelmq, serveKeelmqAt } from "./servers.ts";

const TICK_MS = 2000;
const SETTLE_TIMEOUT_MS = 120_000;

export interface Cluster {
  readonly urls: readonly string[];
  readonly mq: Keelmq;
  directoryOf(url: string): string;
  /** Resolves once the process has ended. */
  stop(url: string, signal: NodeJS.Signals): Promise<void>;
  /** Starts a broker again, and resolves once it has joined. */
  start(url: string): Promise<void>;
}

export async function until(
  what: string,
  holds: () => Promise<boolean>,
  pauseMs: number = 50,
): Promise<void> {
  for (const deadlineMs = performance.now() + SETTLE_TIMEOUT_MS; !(await holds()); await sleep(pauseMs))
    ok(performance.now() < deadlineMs, `Gave up waiting until ${what}`);
}

export function untilInSync(mq: Keelmq): Promise<void> {
  return until("every copy is in sync", async () => {
    const { shards } = await mq.cluster();
    return (
      shards.length > 0 &&
      shards.every(({ inSync, replicas, lag }) => lag && inSync.length === replicas.length)
    );
  });
}

/** Its processes are left on `parts`. */
export async function startCluster(dir: string, parts: AsyncDisposableStack): Promise<Cluster> {
  // The caller may move `parts`, and a broker that starts later still needs a place.
  const stack = parts.use(new AsyncDisposableStack());
  const zookeeper = stack.use(await ZooKeeper.start(join(dir, "zookeeper"), TICK_MS));
  process.once("exit", () => zookeeper.kill());
  const flags = ["--zookeeper", zookeeper.address];
  const brokers = new Map<string, { readonly store: string; server: Server }>();
  for (const name of ["a", "b", "c"]) {
    const store = join(dir, name);
    const server = stack.use(await serveKeelmq(store, ...flags));
    brokers.set(server.url, { store, server });
  }
  const brokerAt = (url: string) => brokers.get(url) as { store: string; server: Server };
  const urls = [...brokers.keys()];
  const mq = stack.use(connect(urls));
  await untilInSync(mq);
  return {
    urls,
    mq,
    directoryOf: (url) => brokerAt(url).store,
    async stop(url, signal) {
      const { server } = brokerAt(url);
      process.kill(server.pid, signal);
      await server.closed;
    },
    async start(url) {
      const broker = brokerAt(url);
      broker.server = stack.use(await serveKeelmqAt(new URL(url).port, broker.store, ...flags));
    },
  };
}
