import { configureSync, resetSync } from "@logtape/logtape";
import { showWarningsWith } from "../../src/runtime/warnings.ts";

/** Collects what keelmq logs at the level of a warning or above, until disposed. */
export function captureWarnings() {
  return captureLog("warning");
}

export function captureLog(lowestLevel = "info") {
  const lines = [];
  configureSync({
    reset: true,
    sinks: { lines: (record) => lines.push(record.message.join("")) },
    loggers: [
      { category: ["keelmq"], lowestLevel, sinks: ["lines"] },
      { category: ["logtape", "meta"], lowestLevel: "error", sinks: ["lines"] },
    ],
  });
  return { lines, [Symbol.dispose]: resetSync };
}

/** The warnings that are given while `work` runs. */
export async function warningsOf(work) {
  const warnings = [];
  showWarningsWith((warning) => warnings.push(warning));
  try {
    await work();
  } finally {
    showWarningsWith(console.warn);
  }
  return warnings;
}
