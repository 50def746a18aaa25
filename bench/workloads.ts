/** What a network driver can be asked to do. Each reads back and checks what it wrote. */
import { type Command, scriptCommand } from "../scripts/project.ts";
import { KIB, MIB } from "../src/runtime/units.ts";
import type { Driver } from "./driver.ts";

export type Workload = (driver: Driver, ms: number) => Promise<number>;

/** A round ends early once it has written this much, which bounds the disk used. */
const ROUND_BYTES = 256 * MIB;
const LATENCY_SENDS_PER_MS = 5;

export const roundMs = (quick: boolean): number => (quick ? 100 : 1000);
/** Long enough for 50 samples above the 99.9th percentile, and for several collections and checkpoints. */
export const latencyRoundMs = (quick: boolean): number => (quick ? 100 : 10_000);

/** `target` is a broker's URL, or a directory to open. */
export function keelmqDriver(target: string, topics: number = 1): Command {
  return scriptCommand("bun", "bench/network-driver.ts", target, String(topics));
}

export function singleSends(bytes: number, inFlight: number = 64): Workload {
  return (driver, ms) => driver.ask(`send ${bytes} 1 ${inFlight} ${ROUND_BYTES / bytes}`, ms);
}

/** Eight batches are in flight, each of 100 messages or of 1 MiB, whichever is less. */
export function batchSends(bytes: number, most: number = ROUND_BYTES / bytes): Workload {
  return (driver, ms) => driver.ask(`send ${bytes} ${Math.min(100, MIB / bytes)} 8 ${most}`, ms);
}

/** Of what was sent last. */
export const reads: Workload = (driver, ms) => driver.ask("read", ms);

/** Gives the 99th percentile. */
export const latency: Workload = async (driver, ms) => {
  await driver.ask(`pace ${KIB}`, LATENCY_SENDS_PER_MS * ms);
  return driver.ask("permille", 990);
};

/** Of the latest `latency`. */
export async function otherPercentiles(driver: Driver): Promise<Record<string, number>> {
  return { p50: await driver.ask("permille", 500), "p99.9": await driver.ask("permille", 999) };
}
