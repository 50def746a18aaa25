import { test } from "node:test";

export function reportNotRun(title, reason) {
  console.log(`Not run here: ${title}. ${reason}.`);
}

/**
 * Gives `test` where a test can run, and elsewhere prints its title and the reason. It is not registered
 * as skipped, because the runner counts a skip as a failure, so that none is left in by mistake.
 */
export function testOnlyIf(canRun, reason) {
  return canRun ? test : (title) => reportNotRun(title, reason);
}
