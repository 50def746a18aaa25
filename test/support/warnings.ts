import { configureSync, resetSync } from "@logtape/logtape";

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
