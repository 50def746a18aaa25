import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const START_TIMEOUT_MS = 30_000;

export async function freePort(wanted = 0): Promise<number> {
  const server = createServer().listen(wanted, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Asks every millisecond, so that a start can be timed by it. A broker that never answers is killed. */
export async function untilHealthy(url: string, broker: ChildProcess): Promise<void> {
  const deadlineMs = performance.now() + START_TIMEOUT_MS;
  while (!(await fetch(`${url}/healthz`).catch(() => undefined))?.ok) {
    if ((broker.exitCode ?? broker.signalCode) !== null || performance.now() > deadlineMs) {
      broker.kill("SIGKILL");
      throw new Error(`${broker.spawnargs.join(" ")} did not become ready; run it by hand to see why`);
    }
    await sleep(1);
  }
}
