/** RocketMQ's records in the archive, and RocketMQ on a store that had one. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { retireAll, texts, visible } from "../../broker/retention/support.ts";
import { recordsOf } from "../../store/offline/support.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT, runCommand, scratchDir } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";
import { askRocketmq, RELEASES } from "./peer.ts";
import { copyOfSample, factsOf, KEEP, SAMPLES } from "./samples.ts";

/** A compressed body, and IPv6 hosts. */
const SYS_FLAGS = { "v4-broker": [0x01], "v5-store": [0x10, 0x20] };

async function messagesOf(mq, topics) {
  const messages = [];
  for (const { name, queues } of topics)
    for (const { queue } of queues)
      messages.push(...(await visible(mq, name, queue)).map((each) => each.toJSON()));
  return messages;
}

for (const name of SAMPLES) {
  test(
    `the records of ${name} are read, found and dumped from the archive as from the log`,
    PATIENT,
    async () => {
      using dir = copyOfSample(name);
      const clock = new ManualClock(factsOf(name, "expected.jsonl").at(-1).storeTimestamp);
      await using first = await openBroker(dir.path, { ...KEEP, cleanPause: 0 }, { clock });
      const topics = await first.topics();
      const messages = await messagesOf(first, topics);
      const isTheirs = ({ topic }) => topics.some((each) => each.name === topic);
      const dump = async () =>
        (await recordsOf(dir.path)).filter(isTheirs).sort((a, b) => a.commitLogOffset - b.commitLogOffset);
      const records = await dump();
      await retireAll({ mq: first, skip: (ms) => clock.skip(ms) });
      await first.close();
      assert.deepEqual((await verifyStore(dir.path)).faults, []);
      assert.deepEqual(
        await dump(),
        records.filter(({ sysFlag }) => (sysFlag & 4) === 0),
      );

      await using mq = await openBroker(dir.path, {}, { clock });
      assert.deepEqual(await messagesOf(mq, topics), messages);
      for (const { id, topic, keys, queue, offset } of messages) {
        assert.equal((await mq.get(id)).id, id);
        const found = keys[0] && (await mq.find(topic, { key: keys[0], limit: 1000 })).messages;
        assert.ok(!found || found.some((each) => each.queue === queue && each.offset === offset), id);
      }
      for (const bit of SYS_FLAGS[name] ?? [])
        assert.ok(
          records.some(({ sysFlag }) => sysFlag & bit),
          `${bit}`,
        );
    },
  );
}

test("RocketMQ runs on a store that lost its archive to a handover, and keelmq takes it back", {
  timeout: 300_000,
}, async () => {
  using dir = scratchDir();
  const clock = new ManualClock(Date.now() - 1000);
  const settings = { segmentSize: 32_768, cleanPause: 0 };
  await using before = await openBroker(dir.path, settings, { clock, queueFileBytes: 600 });
  for (const topic of ["t", "audit"]) {
    await before.putTopic(topic, { queues: 1, retention: "forever" });
    for (let n = 0; n < 45; n++) await before.send(topic, `archived ${n}`);
  }
  await before.settle("t", "g", {
    dead: [{ receipt: (await before.receive("t", "g")).messages[0].receipt, error: "broken" }],
  });
  const timer = await before.send("t", "timer", { delay: "1h" });
  const open = await before.send("t", "prepared", { prepare: true });
  await retireAll({ mq: before, skip: (ms) => clock.skip(ms) });
  await before.send("t", "in the log");
  await before.close();

  const handOver = (...more) => runCommand(["handover", "--dir", dir.path, "--json", ...more]);
  const refused = await handOver();
  assert.deepEqual([refused.code, refused.stdout], [2, ""]);
  assert.match(refused.stderr, /messages of audit, t;.*--lose-archived/);
  const { code, stdout, stderr } = await handOver("--lose-archived");
  assert.equal(code, 0, stderr);
  const [read, dead, ...offsets] = await askRocketmq(
    RELEASES[1].version,
    dir.path,
    JSON.parse(stdout).settings,
    [
      ...["t", "%DLQ%g"].map((topic) => ({ do: "read", topic })),
      ...["t", "audit"].map((topic) => ({ do: "put", topic, body: "theirs", key: "theirs" })),
    ],
  );
  assert.deepEqual(
    [read, dead].map(({ messages }) => messages.map(({ offset, body }) => [offset, body])),
    [[[45, "in the log"]], [[0, "archived 0"]]],
  );
  assert.deepEqual(offsets, [46, 45]);

  await using mq = await openBroker(dir.path, { cleanPause: 0 }, { clock });
  await mq.commit(open.id);
  for (const archives of [true, false]) {
    assert.deepEqual(
      [await texts(mq), await texts(mq, "audit")],
      [["in the log", "theirs", "prepared"], ["theirs"]],
    );
    assert.deepEqual(
      (await mq.dead("t", "g")).messages.map((each) => [each.text(), each.lastError]),
      [["archived 0", "broken"]],
    );
    assert.equal((await mq.get(timer.id)).dueAt, timer.dueAt);
    clock.skip(Math.max(0, Date.now() - clock.now()));
    if (archives) await retireAll({ mq, skip: (ms) => clock.skip(ms) });
  }
  await mq.close();
  assert.deepEqual((await verifyStore(dir.path)).faults, []);
});
