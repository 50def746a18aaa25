/** The compiled executable on a real small volume. Mounting one takes root. */
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../../src/client/index.ts";
import { refused } from "../../contract/suite.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT, serve } from "../../support/server.ts";
import { openBroker, readAll, WRITE_MODES } from "../../support/store.ts";
import { smallVolume } from "./volume.ts";

const BODY = "x".repeat(4000);

async function sendMany(mq, sent, count) {
  for (let n = 0; n < count; n++) sent.push(await mq.send("t", BODY, { keys: [`k${sent.length}`] }));
}

async function stop(server) {
  // After `child.kill`, Deno reports that signal however the process ended.
  process.kill(server.child.pid, "SIGTERM");
  const { code, signal, stderr } = await server.ended;
  assert.deepEqual([code, signal], [0, null], stderr);
}

for (const mode of WRITE_MODES) {
  for (const flags of [[], ["--min-free", "0"]]) {
    const variant = [mode, ...flags].join(" ");
    const start = (volume, ...more) =>
      serve(["--dir", volume.store, "--write-mode", mode, ...flags, ...more]);

    test(`${variant}: a full volume is 507, across a restart too, until there is room`, PATIENT, async () => {
      using volume = smallVolume();
      // Small files, so that the log and the queue both roll once the volume is full.
      await (await openBroker(volume.store, { segmentSize: "64KiB" }, { queueFileBytes: 400 })).close();
      const sent = [];
      for (const ending of ["SIGTERM", "SIGKILL"]) {
        await using server = await start(volume);
        await using mq = connect(server.url);
        if (sent.length > 0) {
          await refused(mq.send("t", BODY), "store_full");
          assert.equal((await readAll(mq, "t")).length, sent.length);
          volume.free();
        }
        await sendMany(mq, sent, 100);
        volume.fill();
        assert.equal((await refused(sendMany(mq, sent, 10_000), "store_full")).status, 507);
        await refused(mq.send("new-topic", BODY, { keys: ["k"] }), "store_full");
        await sleep(1200); // The queues are written after a second.
        assert.equal((await readAll(mq, "t")).length, sent.length);
        await refused(mq.get(sent[0].id.slice(0, -4).concat("FFF0")), "message_not_found");
        volume.free();
        await sendMany(mq, sent, 100);
        volume.fill();
        if (ending === "SIGTERM") await stop(server);
      }
      await using server = await start(volume);
      await using mq = connect(server.url);
      assert.deepEqual(
        (await readAll(mq, "t")).map(({ id }) => id),
        sent.map(({ id }) => id),
      );
      assert.equal((await mq.find("t", { key: `k${sent.length - 1}` })).messages[0].id, sent.at(-1).id);
      await stop(server);
    });

    test(`${variant}: a program that takes every freed block does not stop cleaning`, PATIENT, async () => {
      using volume = smallVolume();
      await using server = await start(
        volume,
        "--segment-size",
        "64KiB",
        "--retention",
        "1500ms",
        "--clean-pause",
        "0",
      );
      await using mq = connect(server.url);
      const names = Array.from({ length: 600 }, (_, n) => `${n}`.padEnd(120, "x"));
      await Promise.all(names.map((name) => mq.putTopic(name, { queues: 1 })));
      for (let n = 0; n < 50; n++) await mq.sendBatch("t", Array(10).fill({ body: BODY }));
      const reserveBytes = () => statSync(join(volume.store, "keelmq/reserve")).size;
      const whole = reserveBytes();
      volume.fill();
      while (reserveBytes() === whole) await mq.deleteTopic(names.pop());
      volume.fill();
      await sleep(1600);
      assert.ok((await mq.clean()).deletedSegments > 30);
      await stop(server);
    });

    for (const segmentSize of ["256KiB", "1GiB"]) {
      test(
        `${variant}, ${segmentSize}: what expires on a full volume goes, and sends resume`,
        PATIENT,
        async () => {
          using volume = smallVolume();
          await using server = await start(volume, "--segment-size", segmentSize, "--retention", "1500ms");
          await using mq = connect(server.url);
          const batch = Array(50).fill({ body: BODY, keys: ["k"] });
          // Three segments' worth, since a send that comes before the next look at the disk keeps the last one.
          for (let n = 0; n < 60; n++) await mq.sendBatch("t", batch);
          volume.fill();
          await sleep(1600);
          // More than was reserved ahead, and less than what has expired.
          for (let n = 0; n < 15; n++) await mq.sendBatch("t", batch);
          const [{ minOffset, maxOffset }] = (await mq.topic("t")).queues;
          assert.ok(minOffset > 0 && maxOffset === 3750, `${minOffset} to ${maxOffset}`);
          await stop(server);
        },
      );
    }
  }
}

for (const mode of WRITE_MODES) {
  for (const keeps of ["a policy", "timers"]) {
    test(
      `${mode}: a full volume retires a segment of which more is kept, by ${keeps}, than the control reserve`,
      PATIENT,
      async () => {
        using volume = smallVolume();
        const clock = new ManualClock(Date.now() - 2 * 3_600_000);
        await using mq = await openBroker(
          volume.store,
          { segmentSize: "4MiB", retention: "1h", writeMode: mode, minFree: 0, cleanPause: 0 },
          { clock },
        );
        if (keeps === "a policy") await mq.putTopic("kept", { retention: "forever" });
        const kept = [];
        for (let n = 0; n < 100; n++) {
          const body = randomBytes(30_000);
          kept.push({ body, ...(await mq.send("kept", body, keeps === "timers" ? { delay: "30d" } : {})) });
          await mq.sendBatch("t", Array(20).fill({ body: BODY }));
        }
        await mq.clean();
        assert.equal(mq.store.log.start, 0);
        assert.ok(statSync(join(volume.store, "keelmq/reserve")).size < 1_000_000);
        volume.fill();
        await refused(sendMany(mq, [], 10_000), "store_full");
        clock.skip(2 * 3_600_000);
        await sendMany(mq, [], 500);
        assert.ok((await mq.status()).archive.bytes > 1_000_000);
        for (const { id, body } of kept) assert.ok(body.equals((await mq.get(id)).body));
      },
    );
  }
}
