import type { Command } from "commander";
import { formatSize } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { showProgress } from "../progress.ts";

export function addClean(program: Command): void {
  addClientCommand(program, {
    usage: "clean",
    description: "delete what has expired, whatever the hour, and the bytes of erased messages",
    examples: ["keelmq clean"],
    async run({ mq, report }) {
      showProgress("Cleaning");
      const cleaned = await mq.clean();
      await report(
        cleaned,
        `Segments deleted: ${cleaned.deletedSegments}. Freed: ${formatSize(cleaned.freedBytes)}.`,
      );
    },
  });
}
