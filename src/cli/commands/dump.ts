import type { Command } from "commander";
import { KIB } from "../../runtime/units.ts";
import { dumpRecords } from "../../store/offline/dump.ts";
import { addSettings, STORE_SETTINGS } from "../settings.ts";
import { examples, print } from "../terminal.ts";

const CHARACTERS_PER_WRITE = 64 * KIB;

export function addDump(program: Command): void {
  const command = program
    .command("dump")
    .description("print each record of a store as a JSON line, changing nothing")
    .addHelpText("after", examples("keelmq dump --dir ./keelmq-data | head"));
  const settings = addSettings(command, STORE_SETTINGS);
  command.option("--json", "accepted as on other commands; the output is always JSON");
  command.action(() => dump(settings().dir));
}

async function dump(dir: string): Promise<void> {
  const lines: string[] = [];
  let characters = 0;
  try {
    for await (const record of dumpRecords(dir)) {
      const line = JSON.stringify(record);
      lines.push(line);
      characters += line.length;
      if (characters < CHARACTERS_PER_WRITE) continue;
      characters = 0;
      await print(lines.splice(0));
    }
  } finally {
    // Damage is reported last, and must not cost the good records before it.
    await print(lines);
  }
}
