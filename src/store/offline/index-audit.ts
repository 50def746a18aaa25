/** Checks the key index with `pread`, where the broker would map it. */
import { coverageOf, damageOfRun, runPath } from "../lookup/run-file.ts";
import type { Findings } from "./findings.ts";
import type { StoppedStore } from "./stopped-store.ts";

export async function auditIndex(store: StoppedStore, start: number, findings: Findings): Promise<void> {
  const { view, paths, survey } = store;
  const runs = (await view.list(paths.index)).flatMap((name) => coverageOf(name) ?? []);
  let covered = start;
  for (const run of runs.sort((a, b) => a.from - b.from)) {
    const file = runPath(paths.index, run);
    const damage = await damageOfRun(view, file);
    if (damage)
      findings.faults.push({ kind: "index", file, position: damage.position, reason: damage.reason });
    if (run.from <= covered) covered = Math.max(covered, run.to);
  }
  if ((survey.snapshot?.lastIndexed ?? -1) >= covered)
    findings.notes.push("Part of the key index is missing. The next start builds it again.");
}
