import process from "node:process";
import type { Command } from "commander";
import { Transport } from "../../client/transport.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { formatSize } from "../../runtime/units.ts";
import { backUp } from "../../store/backup/backup.ts";
import { addClientCommand } from "../connection.ts";
import { showShare } from "../progress.ts";
import { remoteLog } from "../remote-log.ts";
import { counted } from "../terminal.ts";

const STEP_LABELS = { copy: "Copying the log", verify: "Verifying the copy" } as const;

export function addBackup(program: Command): void {
  addClientCommand(program, {
    usage: "backup <DEST>",
    description: "copy a running broker's store into a new directory on this machine, and verify it",
    examples: ["keelmq backup ./monday", "keelmq serve --dir ./monday   # restores it"],
    async run({ settings: { url, token }, report }, destination: string) {
      const backup = await backUp(remoteLog(new Transport(url, { token })), destination, {
        signal: interruption(),
        onProgress: (step, done, total) => showShare(STEP_LABELS[step], done, total),
      });
      const { dir, records, bytes } = backup;
      await report(
        backup,
        `Backed up and verified ${counted(records, "record")} (${formatSize(bytes)}) in ${dir}`,
      );
    },
  });
}

/** The first signal lets the backup remove its unfinished copy. A second ends the process. */
function interruption(): AbortSignal {
  const controller = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"] as const) {
    const reason = new BrokerError("stopping", {
      problem: `${name} ended the backup, and nothing was kept`,
      remedy: "run it again",
    });
    process.once(name, () => controller.abort(reason));
  }
  return controller.signal;
}
