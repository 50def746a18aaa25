import assert from "node:assert/strict";
import { allocatedBytes } from "../../support/rig.ts";
import { heldUnder, linuxTest, openBroker } from "../../support/store.ts";
import { smallVolume } from "./volume.ts";

const TOPICS = 20_000;

linuxTest("20,000 topics take bounded mappings, descriptors and disk", { timeout: 120_000 }, async () => {
  // On a disk, making and deleting this many directories takes minutes.
  using volume = smallVolume("1g");
  const names = Array.from({ length: TOPICS }, (_, n) => `t${n}`);
  const assertBounded = () => {
    const held = heldUnder(volume.store);
    const descriptors = held.filter((line) => line.startsWith("/")).length;
    assert.ok(held.length < 2200 && descriptors < 100, `${held.length} held, ${descriptors} descriptors`);
  };
  {
    await using mq = await openBroker(volume.store);
    await Promise.all(names.map((name) => mq.send(name, name)));
    await mq.store.checkpointer.checkpoint();
    assertBounded();
  }
  await using mq = await openBroker(volume.store);
  assert.ok(heldUnder(volume.store).length < 20, "a start opens no topic's files");
  assert.equal((await mq.topics()).length, TOPICS);
  for (let from = 0; from < TOPICS; from += 160) {
    const check = async (name) => assert.equal((await mq.read(name)).messages[0].text(), name);
    await Promise.all(names.slice(from, from + 32).map(check));
  }
  assertBounded();
  assert.ok(allocatedBytes(volume.store) < TOPICS * 16 * 1024);
});
