/** What a server's process uses, as Linux reports it. */
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { KIB, MIB } from "../src/runtime/units.ts";

export function anonymousMib(pid: number): number {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  return (Number(/RssAnon:\s*(\d+)/.exec(status)?.[1]) * KIB) / MIB;
}

function cpuMsByThread(pid: number): Map<string, number> {
  const spentNs = (thread: string): number =>
    Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8"), 10);
  return new Map(readdirSync(`/proc/${pid}/task`).map((thread) => [thread, spentNs(thread) / 1e6]));
}

/** Over the next `forMs`. Threads are compared one by one, since one that ends takes its time out of the sum. */
export async function percentOfCore(pid: number, forMs: number): Promise<number> {
  const [startMs, before] = [performance.now(), cpuMsByThread(pid)];
  await sleep(forMs);
  let spentMs = 0;
  for (const [thread, ms] of cpuMsByThread(pid)) spentMs += ms - (before.get(thread) ?? 0);
  return (100 * spentMs) / (performance.now() - startMs);
}
