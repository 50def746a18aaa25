import assert from "node:assert/strict";
import { test } from "node:test";
import { CheckpointFollower } from "../../src/cluster/replication/checkpoint-follower.ts";
import { nextTurn } from "../../src/runtime/clock.ts";
import { BrokerError } from "../../src/runtime/errors.ts";

const LISTING = { files: [], scrubbedTo: 0, revision: 4, logEnd: 900 };
const MARKS = { highWater: 900, dispatched: 800, start: 500 };

/** A follower whose replica ends each step only when the test says so. */
function steppedFollower() {
  const steps = [];
  let step = Promise.withResolvers();
  const take = (name) => () => {
    steps.push(name);
    step = Promise.withResolvers();
    return step.promise;
  };
  const replica = {
    ...{ start: 0, dispatched: 0, end: 1000 },
    fetchArchive: take("fetch files"),
    keepUp: take("delete segments"),
    tidyArchive: take("delete files"),
  };
  const role = new AbortController();
  const endStep = (error = undefined) => {
    if (error) step.reject(error);
    else step.resolve(true);
    return nextTurn();
  };
  return { follower: new CheckpointFollower(replica, {}, role.signal), steps, endStep, role };
}

test("a follower has the archive's files before it says so, and before it deletes a segment", async () => {
  const { follower, steps, endStep } = steppedFollower();
  follower.note({ ...MARKS, archive: LISTING });
  await endStep(new BrokerError("offset_expired", { problem: "The file has been replaced" }));
  follower.note({ ...MARKS, archive: { ...LISTING, revision: 5 } });
  await nextTurn();
  assert.deepEqual([steps, follower.progress.archiveHeld], [["fetch files", "fetch files"], -1]);
  await endStep();
  await endStep();
  assert.deepEqual(steps.slice(2), ["delete segments", "delete files"]);
  assert.deepEqual(follower.progress, { archiveSeen: 5, archiveHeld: 5, archiveTidied: -1 });
  await endStep();
  assert.equal(follower.progress.archiveTidied, 5);
});

test("a follower keeps a replaced file until the record that replaces it is acknowledged", async () => {
  const { follower, steps, endStep } = steppedFollower();
  follower.note({ ...MARKS, highWater: 899, archive: LISTING });
  await endStep();
  await endStep();
  assert.deepEqual(steps, ["fetch files", "delete segments"]);
  follower.note(MARKS);
  assert.equal(steps.at(-1), "delete files");
});

test("once its role has ended, a follower deletes nothing by its last leader's list", async () => {
  for (const stepsBefore of [0, 1]) {
    const { follower, steps, endStep, role } = steppedFollower();
    follower.note({ ...MARKS, archive: LISTING });
    if (stepsBefore > 0) await endStep();
    role.abort();
    await endStep();
    assert.equal(steps.length, stepsBefore + 1);
  }
});
