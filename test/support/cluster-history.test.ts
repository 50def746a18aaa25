/** Each check of a fault run can fail: a sound history is spoilt in one way at a time. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { History } from "./cluster-history.ts";

const messageOf = (body, offset, storedAt = 100) => ({ id: body, offset, storedAt, text: () => body });

function soundRun() {
  const history = new History();
  const log = ["job", "poison", "timer", "committed"].map((body, offset) => messageOf(body, offset));
  for (const { id } of log) history.delivered.add(id);
  for (const id of [...history.delivered, "far", "open", "rolled back", "committing"])
    history.sends.set(id, { id });
  for (const state of ["open", "committed", "rolled back", "committing"])
    history.transactions.set(state, state);
  history.notBefore.set("timer", 100).set("far", 1e9);
  history.farTimers.add("far");
  history.givenUp.add("poison");
  const end = { log, waiting: [messageOf("far", -1)], open: ["open", "committing"], dead: [log[1]] };
  return { history, end };
}

const append = (body) => (end) => end.log.push(messageOf(body, end.log.length));

const SPOILT = {
  "expired, though a group needed it: offset 0": ({ log }) => delete log[0],
  "timer acknowledged, then lost: timer": ({ log }) => log.splice(2, 1),
  "timer acknowledged, then lost: far": ({ waiting }) => waiting.pop(),
  "fired early: timer": ({ log }) => log[2].storedAt--,
  "fired early: far": append("far"),
  "stored twice: timer": append("timer"),
  "transaction open, then gone: open": ({ open }) => open.shift(),
  "transaction open, then open and stored: open": append("open"),
  "transaction committing, then gone: committing": ({ open }) => open.pop(),
  "transaction committed, then gone: committed": ({ log }) => log.pop(),
  "transaction rolled back, then stored: rolled back": append("rolled back"),
  "transaction rolled back, then open: rolled back": ({ open }) => open.push("rolled back"),
  "dead letter lost: poison": ({ dead }) => dead.pop(),
  "dead letter invented: job": ({ dead, log }) => dead.push(log[0]),
  "never delivered: job": (_, { delivered }) => delivered.delete("job"),
};

test("the checker finds nothing in a sound history", () => {
  const { history, end } = soundRun();
  assert.deepEqual(history.violations(end), []);
});

for (const [violation, spoil] of Object.entries(SPOILT)) {
  test(`the checker reports "${violation}"`, () => {
    const { history, end } = soundRun();
    spoil(end, history);
    const found = history.violations(end);
    assert.ok(found.includes(violation), found.join("\n"));
  });
}
