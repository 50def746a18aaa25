/** What a server's process uses, as Linux reports it. */
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { KIB, MIB } from "../src/runtime/units.ts";

export function anonymousMib(pid: number): number {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  return (Number(/RssAnon:\s*(\d+)/.exec(status)?.[1]) * KIB) / MIB;
}

function cpuMs(pid: number): number {
  const threads = readdirSync(`/proc/${pid}/task`);
  const spentNs = (thread: string): number =>
    Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8"), 10);
  return threads.reduce((sum, thread) => sum + spentNs(thread), 0) / 1e6;
}

/** Over the next `forMs`. */
export async function percentOfCore(pid: number, forMs: number): Promise<number> {
  const [startMs, spentMs] = [performance.now(), cpuMs(pid)];
  await sleep(forMs);
  return (100 * (cpuMs(pid) - spentMs)) / (performance.now() - startMs);
}
