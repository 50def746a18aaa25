import type { Command } from "commander";
import { connect } from "../../client/connect.ts";
import { formatSize } from "../../runtime/units.ts";
import { addSettings, CLIENT_SETTINGS } from "../settings.ts";
import { examples, print } from "../terminal.ts";

export function addClean(program: Command): void {
  const command = program
    .command("clean")
    .description("delete every segment that has expired, whatever the hour")
    .addHelpText("after", examples("keelmq clean"));
  const settings = addSettings(command, CLIENT_SETTINGS);
  command.option("--json", "print the result as JSON").action(async ({ json }: { json?: boolean }) => {
    await using mq = connect(settings().url);
    const cleaned = await mq.clean();
    const summary = `Segments deleted: ${cleaned.deletedSegments}. Freed: ${formatSize(cleaned.freedBytes)}.`;
    await print([json ? JSON.stringify(cleaned) : summary]);
  });
}
