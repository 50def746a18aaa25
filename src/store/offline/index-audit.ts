/** Checks the key index with `pread`, where the broker would map it. */
import { crc32 } from "node:zlib";
import { MIB } from "../../runtime/units.ts";
import type { DiskFile } from "../disk/disk.ts";
import { withFile } from "../disk/files.ts";
import { PAIR_BYTES } from "../lookup/pairs.ts";
import { coverageOf, FOOTER, RUN_MAGIC, runPath } from "../lookup/run.ts";
import type { Findings } from "./findings.ts";
import type { StoppedStore } from "./stopped-store.ts";

export async function auditIndex(store: StoppedStore, start: number, findings: Findings): Promise<void> {
  const { view, paths, survey } = store;
  const runs = (await view.list(paths.index)).flatMap((name) => coverageOf(name) ?? []);
  let covered = start;
  for (const run of runs.sort((a, b) => a.from - b.from)) {
    const file = runPath(paths.index, run);
    const fault = await withFile(view, file, "read", faultOfRun);
    if (fault) findings.faults.push({ kind: "index", file, ...fault });
    if (run.from <= covered) covered = Math.max(covered, run.to);
  }
  if ((survey.snapshot?.lastIndexed ?? -1) >= covered)
    findings.notes.push("Part of the key index is missing. The next start builds it again.");
}

async function faultOfRun(file: DiskFile): Promise<{ position: number; reason: string } | undefined> {
  const footerAt = Math.max(0, (await file.size()) - FOOTER.sizeBytes);
  const footer = Buffer.alloc(FOOTER.sizeBytes);
  await file.read(footer, footerAt);
  const fencesAt = footer.readInt32BE(FOOTER.at.count) * PAIR_BYTES;
  if (footer.readInt32BE(FOOTER.at.magic) !== RUN_MAGIC || fencesAt < 0 || fencesAt > footerAt)
    return { position: footerAt, reason: "the footer is wrong" };
  if ((await checksumIn(file, 0, fencesAt)) !== footer.readUInt32BE(FOOTER.at.pairsChecksum))
    return { position: 0, reason: "the entries do not match their checksum" };
  if ((await checksumIn(file, fencesAt, footerAt)) !== footer.readUInt32BE(FOOTER.at.fencesChecksum))
    return { position: fencesAt, reason: "the list of pages does not match its checksum" };
  return undefined;
}

async function checksumIn(file: DiskFile, from: number, to: number): Promise<number> {
  const buffer = new Uint8Array(Math.min(MIB, to - from));
  let checksum = 0;
  for (let position = from; position < to; position += buffer.length) {
    const bytes = buffer.subarray(0, to - position);
    await file.read(bytes, position);
    checksum = crc32(bytes, checksum);
  }
  return checksum;
}
