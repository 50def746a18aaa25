import type { Command } from "commander";
import { formatSize } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { showProgress } from "../progress.ts";

export function addClean(program: Command): void {
  addClientCommand(program, {
    usage: "clean",
    description: "delete every segment that has expired, whatever the hour",
    examples: ["keelmq clean"],
    async run({ mq, report }) {
      showProgress("Deleting expired segments");
      const cleaned = await mq.clean();
      await report(
        cleaned,
        `Segments deleted: ${cleaned.deletedSegments}. Freed: ${formatSize(cleaned.freedBytes)}.`,
      );
    },
  });
}
