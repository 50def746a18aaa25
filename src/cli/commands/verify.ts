import type { Command } from "commander";
import { BrokerError } from "../../runtime/errors.ts";
import { formatSize } from "../../runtime/units.ts";
import type { LostOffsets, StoreFault } from "../../store/offline/findings.ts";
import { type OfflineOptions, verifyStore } from "../../store/offline/verify.ts";
import { showShare } from "../progress.ts";
import { addSettings, STORE_SETTINGS } from "../settings.ts";
import { ClosedPipe, examples, print } from "../terminal.ts";

export function addVerify(program: Command): void {
  const command = program
    .command("verify")
    .description(
      "check every record, and every queue, index and archive file, of a stopped store, changing nothing",
    )
    .addHelpText("after", examples("keelmq verify --dir ./keelmq-data"));
  const settings = addSettings(command, STORE_SETTINGS);
  command.option("--json", "print the result as JSON").action(async ({ json }: { json?: boolean }) => {
    const { dir } = settings();
    const result = await verifyStore(dir, progressOnTerminal());
    const { sound, records, bytes, faults, lost, notes } = result;
    const summary = `${sound ? "Sound" : "Damaged"}. Sound records: ${records}, in ${formatSize(bytes)}.`;
    const lines = [...faults.map(faultLine), ...lost.map(lossLine), ...notes.map(noteLine), summary];
    await print(json ? [JSON.stringify(result)] : lines).catch((error: unknown) => {
      // A reader that has gone must not turn damage into success.
      if (sound || !(error instanceof ClosedPipe)) throw error;
    });
    if (sound) return;
    throw new BrokerError("store_damaged", {
      problem: `The store in ${dir} is damaged`,
      remedy: "restore a backup, or run `keelmq repair`, which keeps every readable record",
    });
  });
}

export function faultLine({ file, position, logOffset, reason }: StoreFault): string {
  return `fault: ${file} at byte ${position}${logOffset === undefined ? "" : ` (log offset ${logOffset})`}: ${reason}`;
}

export function lossLine({ topic, queue, from, to }: LostOffsets): string {
  return `lost: ${topic}, queue ${queue}, ${to - from === 1 ? `offset ${from}` : `offsets ${from} to ${to - 1}`}`;
}

export function noteLine(note: string): string {
  return `note: ${note}`;
}

export function progressOnTerminal(): OfflineOptions {
  return { onProgress: (doneBytes, totalBytes) => showShare("Reading the store", doneBytes, totalBytes) };
}
