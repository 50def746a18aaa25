import type { Command } from "commander";
import { formatSize } from "../../runtime/units.ts";
import { type Removal, repairStore } from "../../store/offline/repair.ts";
import { addSettings, STORE_SETTINGS } from "../settings.ts";
import { examples, print } from "../terminal.ts";
import { faultLine, lossLine, noteLine, progressOnTerminal } from "./verify.ts";

export function addRepair(program: Command): void {
  const command = program
    .command("repair")
    .description("make a damaged store sound, keeping every readable record and a copy of what is removed")
    .addHelpText("after", examples("keelmq repair --dir ./keelmq-data"));
  const settings = addSettings(command, STORE_SETTINGS);
  command.option("--json", "print the result as JSON").action(async ({ json }: { json?: boolean }) => {
    const result = await repairStore(settings().dir, progressOnTerminal());
    const { faults, removed, lost, notes } = result;
    const lines = [
      ...faults.map(faultLine),
      ...removed.map(removalLine),
      ...lost.map(lossLine),
      ...notes.map(noteLine),
      faults.length > 0 ? "Repaired." : "Sound. Nothing was changed.",
    ];
    await print(json ? [JSON.stringify(result)] : lines);
  });
}

function removalLine({ from, to, savedIn }: Removal): string {
  const copy = savedIn ? `saved in ${savedIn}` : "nothing was left to save";
  return `removed: log offsets ${from} to ${to} (${formatSize(to - from)}); ${copy}`;
}
