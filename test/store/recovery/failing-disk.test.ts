import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { createApp } from "../../../src/http/app.ts";
import { Draft, Store } from "../../../src/store/index.ts";
import { listen } from "../../../src/transport/listen.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { rig } from "../../support/rig.ts";
import { scratchDir } from "../../support/server.ts";
import { interceptedDisk, openBroker, readAll, systemError } from "../../support/store.ts";
import { flipBit } from "./derived-support.ts";
import { filesIn, SMALL } from "./stores.ts";

/** The real disk, on which one call to the log fails while `fault.code` is set. */
function diskFailing(failingCall) {
  const fault = { code: undefined };
  const disk = interceptedDisk((call, path, proceed) =>
    fault.code && call === failingCall && path.includes("commitlog")
      ? Promise.reject(systemError(fault.code))
      : proceed(),
  );
  return { disk, fault };
}

const CALLS = [
  ["mapped", "mapping.sync"],
  ["buffered", "file.sync"],
  ["buffered", "file.write"],
];

for (const [writeMode, call] of CALLS) {
  for (const code of ["EIO", "EROFS"]) {
    test(`${writeMode}: after ${code} from ${call}, sends get 503 and reads work`, async () => {
      using dir = scratchDir();
      const { disk, fault } = diskFailing(call);
      await using mq = await openBroker(dir.path, { ...SMALL, writeMode }, { disk });
      await using stack = new AsyncDisposableStack();
      const { url } = stack.adopt(listen(createApp(mq), { host: "127.0.0.1", port: 0 }), (each) =>
        each.stop(200),
      );
      const send = async (body) => {
        const response = await fetch(`${url}/v1/topics/t/messages`, { method: "POST", body });
        return [response.ok || response.status, (await response.json()).code];
      };
      assert.deepEqual(await send("before"), [true, undefined]);
      fault.code = code;
      assert.deepEqual(await send("during"), [503, "outcome_unknown"]);
      // The disk seems well again, but a failed flush is never tried again.
      fault.code = undefined;
      assert.deepEqual(await send("after"), [503, "read_only"]);
      const { messages } = await (await fetch(`${url}/v1/topics/t/queues/0/messages`)).json();
      assert.deepEqual(
        messages.map((message) => message.body),
        ["before"],
      );
      await mq.close();
      await using again = await openBroker(dir.path);
      await again.send("t", "restarted");
      assert.match(
        (await readAll(again, "t")).map((each) => each.text()).join(),
        /^before,(during,)?restarted$/,
      );
    });
  }

  test(`async, ${writeMode}: close() rejects if the last ${call} failed`, async () => {
    using dir = scratchDir();
    const { disk, fault } = diskFailing(call);
    const mq = await openBroker(
      dir.path,
      { ...SMALL, flush: "async", writeMode },
      { disk, clock: new ManualClock() },
    );
    fault.code = "EIO";
    await mq.send("t", "acknowledged");
    await assert.rejects(mq.close(), { code: "read_only", message: /EIO/ });
    await (await openBroker(dir.path)).close();
  });
}

for (const [code, expected] of [
  ["ENOSPC", "store_full"],
  ["EIO", "system_call_failed"],
]) {
  test(`a queue that ${code} keeps from being mended fails with ${expected}, and is mended by the next call`, async () => {
    let isFailing = false;
    const around = (call, path, proceed) =>
      isFailing && call === "file.reserve" && path.includes("consumequeue/t/")
        ? Promise.reject(systemError(code))
        : proceed();
    await using r = await rig({}, { around });
    await r.fill(10);
    await r.mq.store.checkpoint();
    flipBit(filesIn(join(r.path, "consumequeue/t/0"))[0], 7);
    const { reader, queues } = r.mq.store;
    const read = () => reader.read(queues.of("t", 0), 0, { limit: 100, maxBytes: 1e6 });
    isFailing = true;
    await assert.rejects(read(), { name: "BrokerError", code: expected });
    isFailing = false;
    assert.equal((await read()).records.length, 10);
  });
}

test("a start that fails gives its own error, though the store cannot be flushed either", async () => {
  using dir = scratchDir();
  let isFailing = false;
  const disk = interceptedDisk((call, _path, proceed) =>
    isFailing && call === "mapping.sync" ? Promise.reject(systemError("EIO")) : proceed(),
  );
  const machine = { restore() {}, apply() {}, snapshot() {} };
  const start = async () => {
    await using store = await Store.build(dir.path, { segmentBytes: 16_384, flush: "async", disk }, machine);
    isFailing = true;
    await store.write("control", () => store.append(store.queues.of("t", 0), new Draft("x")));
    throw new Error("the first failure");
  };
  await assert.rejects(start(), { message: "the first failure" });
});
