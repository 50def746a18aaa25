import { configureSync, type LogRecord } from "@logtape/logtape";
import { escapeControls } from "../runtime/errors.ts";

export function logToStandardError(): void {
  configureSync({
    sinks: { stderr: (record) => console.error("%s", logLine(record)) },
    loggers: [
      { category: "keelmq", sinks: ["stderr"], lowestLevel: "info" },
      { category: ["logtape", "meta"], sinks: ["stderr"], lowestLevel: "warning" },
    ],
  });
}

/** One line, whatever a user's text in it holds. */
export function logLine({ timestamp, level, category, message }: LogRecord): string {
  const text = message.map((part) => (part?.constructor === Object ? JSON.stringify(part) : part)).join("");
  return escapeControls(`${new Date(timestamp).toISOString()} ${level} ${category.join(".")}: ${text}`);
}
