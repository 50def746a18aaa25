import process from "node:process";
import { escapeControls, hasCode } from "../runtime/errors.ts";

/** Whoever read standard output has gone, as `head` does. That ends a command quietly. */
export class ClosedPipe extends Error {}

const ignore = (): void => {};

/** Resolves once the lines are written, so that a slow reader slows the command and memory stays flat. */
export function print(lines: readonly string[]): Promise<void> {
  if (lines.length === 0) return Promise.resolve();
  // The callback gets the error too. Without a listener it would end the process with a stack trace.
  process.stdout.off("error", ignore).on("error", ignore);
  return new Promise((resolve, reject) => {
    process.stdout.write(`${lines.map(escapeControls).join("\n")}\n`, (error) => {
      if (error) reject(hasCode(error, "EPIPE", "ERR_STREAM_DESTROYED") ? new ClosedPipe() : error);
      else resolve();
    });
  });
}

export function warn(message: string): void {
  console.error("%s", `keelmq: ${escapeControls(message)}`);
}

export function examples(...commandLines: string[]): string {
  return `\nExamples:\n${commandLines.map((line) => `  ${line}`).join("\n")}`;
}
