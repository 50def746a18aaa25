import assert from "node:assert/strict";
import { test } from "node:test";
import { PARTIAL_FRAMES, UNREAD_REPLIES } from "../../../src/rocketmq/protocol/connection.ts";
import { Share } from "../../../src/runtime/peer-budget.ts";
import { MIB } from "../../../src/runtime/units.ts";
import { PATIENT, until } from "../../support/server.ts";
import { startRig } from "./support.ts";

/** Takes all but some of a budget, as other clients might. */
function leaveOnly(budget, bytes) {
  const share = new Share();
  budget.force(share, budget.limitBytes - bytes);
  return { bytes: share.bytes, [Symbol.dispose]: () => budget.release(share) };
}

test("a client that never reads its pulls is closed once another needs their room", PATIENT, async () => {
  await using rig = await startRig();
  await rig.mq.send("t", new Uint8Array(4_000_000));
  using others = leaveOnly(UNREAD_REPLIES, 6 * MIB);
  const [stalled, good] = [await rig.client(), await rig.client()];
  stalled.socket.pause();
  for (let pulls = 0; pulls < 8; pulls++) stalled.ask(11, stalled.pullFields("t", "g", 0));
  await until(() => UNREAD_REPLIES.usedBytes > others.bytes);
  // Its own later pulls wait too, and must not keep the good client out.
  for (let pulls = 0; pulls < 4; pulls++)
    assert.equal((await good.ask(11, good.pullFields("t", "h", 0))).code, 0);
  await until(() => UNREAD_REPLIES.usedBytes === others.bytes);
  stalled.socket.resume();
  await until(() => stalled.isClosed);
});

test("a client that stalls inside a frame is closed once another needs its room", PATIENT, async () => {
  await using rig = await startRig();
  await rig.mq.send("t", "x");
  using others = leaveOnly(PARTIAL_FRAMES, MIB);
  const [stalled, good] = [await rig.client(), await rig.client()];
  stalled.socket.write(stalled.frame(10, {}, new Uint8Array(2 * MIB)).subarray(0, MIB));
  await until(() => PARTIAL_FRAMES.usedBytes === others.bytes + MIB);
  await until(async () => {
    assert.equal((await good.ask(11, good.pullFields("t", "g", 0))).code, 0);
    return stalled.isClosed;
  });
  assert.equal(PARTIAL_FRAMES.usedBytes, others.bytes);
});
