/** One line on standard error that overwrites itself. Off a terminal it shows nothing. */
import process from "node:process";
import { escapeControls } from "../runtime/errors.ts";

const WIPE_LINE = "\r\x1b[K";

let shown = "";

export function showProgress(text: string): void {
  if (text === shown || !process.stderr.isTTY) return;
  shown = text;
  process.stderr.write(WIPE_LINE + escapeControls(text));
}

/** A percentage, which goes away when it is complete. */
export function showShare(label: string, done: number, total: number): void {
  showProgress(done < total ? `${label}: ${Math.floor((100 * done) / total)} %` : "");
}

/** `print`, `warn` and the end of a command do this by themselves. */
export function endProgress(): void {
  showProgress("");
}
