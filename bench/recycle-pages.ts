import { appendFileSync, rmSync } from "node:fs";
import { MIB } from "../src/runtime/units.ts";

const CHUNK = new Uint8Array(16 * MIB);
const CHUNKS = 16;

/**
 * Fills and frees some page cache, for the next round to reuse. A virtual machine may hand its idle memory
 * back to the host, and a round that happens to get such pages measures the hypervisor's faults instead.
 */
export function recyclePages(beside: string): void {
  const path = `${beside}.pages`;
  for (let chunk = 0; chunk < CHUNKS; chunk++) appendFileSync(path, CHUNK);
  rmSync(path);
}
