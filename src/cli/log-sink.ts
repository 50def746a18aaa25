import { configureSync, type LogRecord } from "@logtape/logtape";
import { escapeControls } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import type { Parsed } from "../runtime/settings.ts";
import { showWarningsWith } from "../runtime/warnings.ts";
import type { LOG_SETTINGS } from "./settings.ts";

export function logToStandardError({
  logLevel = "info",
  logFormat = "text",
}: Partial<Parsed<typeof LOG_SETTINGS>> = {}): void {
  const format = logFormat === "json" ? jsonLogLine : logLine;
  configureSync({
    sinks: { stderr: (record) => console.error("%s", format(record)) },
    loggers: [
      { category: "keelmq", sinks: ["stderr"], lowestLevel: logLevel },
      { category: ["logtape", "meta"], sinks: ["stderr"], lowestLevel: "warning" },
    ],
  });
  showWarningsWith((warning) => logger("input").warn("{warning}", { warning }));
}

/** One line, whatever a user's text in it holds. */
export function logLine(record: LogRecord): string {
  const { timestamp, level, category } = record;
  return escapeControls(
    `${new Date(timestamp).toISOString()} ${level} ${category.join(".")}: ${textOf(record)}`,
  );
}

export function jsonLogLine(record: LogRecord): string {
  const { timestamp, level, category, properties } = record;
  const event = {
    time: new Date(timestamp),
    level,
    logger: category.join("."),
    message: textOf(record),
    properties,
  };
  // JSON.stringify leaves some controls as they are. Their escapes mean the same in JSON.
  return escapeControls(JSON.stringify(event, plain));
}

function textOf({ message }: LogRecord): string {
  return message.map((part) => (part?.constructor === Object ? JSON.stringify(part) : part)).join("");
}

/** JSON would show an error as `{}`, and refuses a bigint. */
function plain(_key: string, value: unknown): unknown {
  if (value instanceof Error)
    return { ...value, name: value.name, message: value.message, stack: value.stack };
  return typeof value === "bigint" ? String(value) : value;
}
