import assert from "node:assert/strict";
import { test } from "node:test";
import { backUp } from "../../../src/store/backup/backup.ts";
import { destination, restore } from "../../store/backup/support.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";
import { copyOfSample, KEEP, SAMPLES } from "./samples.ts";

async function contentOf(mq) {
  const topics = await mq.topics();
  const messages = [];
  for (const { name, queues } of topics) {
    for (const { queue, minOffset, maxOffset } of queues) {
      for (let offset = minOffset; offset < maxOffset; ) {
        const page = await mq.read(name, { queue, offset });
        messages.push(...page.messages.map((message) => message.toJSON()));
        offset = page.nextOffset;
      }
    }
  }
  return { topics, messages, groups: await mq.groups(), transactions: await mq.transactions() };
}

for (const name of SAMPLES) {
  test(`a backup of ${name} serves what the store does`, PATIENT, async () => {
    using dir = copyOfSample(name);
    using to = destination();
    // Before any of the sample's timers is due, so that both stores stand still.
    const stopped = () => ({ clock: new ManualClock(1_000_000) });
    await using mq = await openBroker(dir.path, KEEP, stopped());
    await mq.send("after-import", "ours");
    const expected = await contentOf(mq);
    assert.ok(expected.messages.length > 1);
    await mq.withLog((log) => backUp(log, to.path));
    await using copy = await restore(to.path, stopped());
    assert.deepEqual(await contentOf(copy), expected);
  });
}
