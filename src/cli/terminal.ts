import process from "node:process";
import { escapeControls, hasCode } from "../runtime/errors.ts";
import { endProgress } from "./progress.ts";

/** Whoever read standard output has gone, as `head` does. That ends a command quietly. */
export class ClosedPipe extends Error {}

const ignore = (): void => {};

/** Resolves once the lines are written, so that a slow reader slows the command and memory stays flat. */
export function print(lines: readonly string[]): Promise<void> {
  return lines.length === 0 ? Promise.resolve() : write(`${lines.map(escapeControls).join("\n")}\n`);
}

/** Escapes nothing, so it is not for users' text on a terminal. */
export function write(output: string | Uint8Array): Promise<void> {
  if (process.stdout.isTTY) endProgress();
  // The callback gets the error too. Without a listener it would end the process with a stack trace.
  process.stdout.off("error", ignore).on("error", ignore);
  return new Promise((resolve, reject) => {
    process.stdout.write(output, (error) => {
      if (error) reject(hasCode(error, "EPIPE", "ERR_STREAM_DESTROYED") ? new ClosedPipe() : error);
      else resolve();
    });
  });
}

export function warn(message: string): void {
  endProgress();
  console.error("%s", `keelmq: ${escapeControls(message)}`);
}

export function examples(...commandLines: string[]): string {
  return `\nExamples:\n${commandLines.map((line) => `  ${line}`).join("\n")}`;
}

/** `counted(2, "topic")` is "2 topics". */
export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatTime(timeMs: number): string {
  return new Date(timeMs).toISOString();
}
