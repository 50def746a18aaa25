import { appendFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { KIB, MIB } from "../src/runtime/units.ts";

/** Linux reports free memory to the host in blocks of this size, and only whole ones. */
const BLOCK = new Uint8Array(2 * MIB);
const PIECE = BLOCK.subarray(0, 256 * KIB);
/** More than a round writes. */
const BLOCKS = 224;

/**
 * Fills and frees some page cache, for the next round to reuse. A virtual machine may hand its idle memory
 * back to the host, and a round that happens to get such pages measures the hypervisor's faults instead.
 * That can happen in mid-round, so one piece of each block stays in use. Whole blocks are freed too, since a
 * contender that writes 2 MiB at once takes no pieces.
 */
export function recyclePages(beside: string): void {
  const [freed, kept] = [`${beside}.freed`, `${beside}.kept`];
  for (let block = 0; block < BLOCKS; block++) {
    for (let at = 0; at < BLOCK.length; at += PIECE.length) appendFileSync(at === 0 ? kept : freed, PIECE);
  }
  for (let block = 0; block < BLOCKS; block++) appendFileSync(freed, BLOCK);
  // Otherwise the round would pay for writing it back.
  appendFileSync(kept, "", { flush: true });
  renameSync(kept, join(dirname(beside), "kept-pages"));
  rmSync(freed);
}
