import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "../../../src/index.ts";
import { copyOf, flipInLog, recordsOf } from "../../store/offline/support.ts";
import { PATIENT, ROOT, runCommand } from "../../support/server.ts";
import { fingerprint } from "../../support/store.ts";

async function offline(command, dir, expectedCode = 0) {
  const { code, stdout, stderr } = await runCommand([command, "--dir", dir, "--json"]);
  assert.equal(code, expectedCode, stdout + stderr);
  return JSON.parse(stdout);
}

const theirs = async (dir) =>
  (await recordsOf(dir)).filter(({ topic }) => topic !== "_" && !topic.startsWith("rmq_sys_keel_"));
const openAndClose = async (dir) => (await open(dir, { retention: "36500d" })).close();

for (const name of ["v4-broker", "v4-killed", "v4-trimmed", "v5-store"]) {
  const sample = join(ROOT, "../shared/rocketmq-stores", name);
  const lines = readFileSync(join(sample, "expected.jsonl"), "utf8").trimEnd().split("\n");
  const expected = lines.map((line) => JSON.parse(line));

  test(`${name} is sound, and is described without a change`, PATIENT, async () => {
    using dir = copyOf(join(sample, "store"));
    const before = fingerprint(dir.path);
    assert.equal((await offline("verify", dir.path)).records, expected.length);
    assert.deepEqual((await offline("repair", dir.path)).faults, []);
    const found = await offline("inspect", dir.path);
    assert.deepEqual(fingerprint(dir.path), before);
    assert.deepEqual([found.lastWriter, found.closedCleanly], ["RocketMQ", !("abort" in before)]);
    const queued = expected.filter(({ sysFlag }) => (sysFlag & 4) === 0);
    assert.deepEqual(
      Object.fromEntries(found.topics.map((topic) => [topic.name, topic.messages])),
      Object.fromEntries(
        [...Map.groupBy(queued, ({ topic }) => topic)].map(([topic, all]) => [topic, all.length]),
      ),
    );
  });

  test(`damage to ${name} costs one record, also once keelmq's snapshots are lost`, PATIENT, async () => {
    using dir = copyOf(join(sample, "store"));
    const { segmentBytes } = await offline("inspect", dir.path);
    const victim = expected[3];
    flipInLog(dir.path, victim.commitLogOffset + 5, 0, segmentBytes);
    assert.equal((await offline("verify", dir.path, 1)).faults[0].logOffset, victim.commitLogOffset);
    await offline("repair", dir.path);
    assert.deepEqual(await theirs(dir.path), expected.toSpliced(3, 1));
    await openAndClose(dir.path);
    assert.deepEqual((await offline("verify", dir.path)).notes, []);

    const kept = await theirs(dir.path);
    for (const { topic, commitLogOffset } of await recordsOf(dir.path))
      if (topic === "rmq_sys_keel_snapshot") flipInLog(dir.path, commitLogOffset + 95, 0, segmentBytes);
    assert.equal((await offline("repair", dir.path)).faults.at(-1).kind, "snapshot");
    await openAndClose(dir.path);
    await offline("verify", dir.path);
    assert.deepEqual((await theirs(dir.path)).slice(0, kept.length), kept);
  });
}
