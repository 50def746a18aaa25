import { showWarningsWith } from "../../src/runtime/warnings.ts";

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
