/** For the tests that break one thing in the broker, to show that a check can fail. */
import assert from "node:assert/strict";
import { simulate, WORKLOADS } from "./simulation.ts";

/** With no hazard, a finding can have only one cause. */
export const PLAIN = { powerCuts: 25, hazards: [], workloads: WORKLOADS.plain };

export async function assertFinds(finding, options) {
  let found = "";
  for (let seed = 0; seed < 1000 && !finding.test(found); seed++)
    await simulate(seed, { ...PLAIN, ...options }).catch((error) => (found = error.message));
  assert.match(found, finding);
}

/** Replaces a method until disposed. A mock would keep the arguments of every call. */
export function replaced(owner, name, replace) {
  const original = owner[name];
  owner[name] = replace(original);
  return { [Symbol.dispose]: () => (owner[name] = original) };
}
