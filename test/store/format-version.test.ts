import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { readableFormat } from "../../src/cluster/decisions.ts";
import { backUp } from "../../src/store/backup/backup.ts";
import { controlDraft } from "../../src/store/format/control.ts";
import { Store } from "../../src/store/index.ts";
import { crash, test } from "../broker/groups/support.ts";
import { rig } from "../support/rig.ts";
import { scratchDir } from "../support/server.ts";

const formatIn = (directory) => readFileSync(join(directory, "keelmq/format"), "utf8");

test("a store keeps the first format until it is raised, and then keeps the second", async () => {
  await using r = await rig();
  await r.fill(40);
  await r.restart();
  assert.equal(formatIn(r.path), "1\n");
  assert.equal(await r.mq.store.format.raise(), true);
  assert.equal(formatIn(r.path), "2\n");

  using copy = scratchDir();
  await r.mq.withLog((log) => backUp(log, copy.path));
  assert.equal(formatIn(copy.path), "2\n");

  await r.restart({}, () => rmSync(join(r.path, "keelmq/format")));
  assert.equal(formatIn(r.path), "2\n");
});

test("a cluster reads a format when every broker says so, or said so before it stopped", () => {
  const shards = new Map([[0, { replicas: [1, 2] }]]);
  const byId = (formats) => new Map(formats.map((format, index) => [index + 1, { format }]));
  const readable = (running, known = []) =>
    readableFormat({ shards, brokers: byId(running), known: byId(known) });
  assert.equal(readable([2, 2]), 2);
  assert.equal(readable([2, undefined], [2, 2]), 1);
  assert.equal(readable([2, 2, undefined]), 1);
  assert.equal(readable([2]), 1);
  assert.equal(readable([3], [3, undefined]), 1);
  assert.equal(readable([3], [3, 3]), 3);
});

for (const [what, topic, event] of [
  ["an unknown event of the store", "rmq_sys_keel_store", { type: "archived" }],
  ["an unknown event of the broker", "rmq_sys_keel_broker", { type: "purge", name: "t" }],
  ["an unknown event of a group", "rmq_sys_keel_broker", { type: "promote", topic: "t", group: "g" }],
  ["an unknown control topic", "rmq_sys_keel_result", {}],
]) {
  test(`a start refuses ${what}`, async () => {
    await using r = await rig();
    await r.mq.send("t", "kept");
    await r.mq.putGroup("t", "g");
    const { store } = r.mq;
    await store.writer.write("control", () => store.append(store.queues.of(topic, 0), controlDraft(event)));
    await assert.rejects(crash(r), { code: "unsupported_format", message: /does not know; open the store/ });
  });
}

test("an option of Store.open that is undefined has its default", async () => {
  using dir = scratchDir();
  await using store = await Store.open(dir.path, {
    flush: undefined,
    disk: undefined,
    cleanBatch: undefined,
  });
  assert.deepEqual([store.settings.flush, store.settings.cleanBatch], ["sync", 10]);
});
