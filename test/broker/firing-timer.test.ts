import assert from "node:assert/strict";
import { test } from "node:test";
import { BROKER_SETTINGS } from "../../src/broker/settings.ts";
import { parseSettings } from "../../src/runtime/settings.ts";
import { openBroker } from "../../src/server/open-broker.ts";
import { scratchDir } from "../support/server.ts";

for (const order of ["oldest", "newest"]) {
  test(`a timer that fires during a search, ${order} first, is listed once and in its queue`, async () => {
    using dir = scratchDir();
    await using mq = await openBroker(dir.path, parseSettings(BROKER_SETTINGS, {}));
    await mq.putGroup("t", "g");
    const { id } = await mq.send("t", "a", { keys: ["k"], delay: "1h" });
    const { finder } = mq.store;
    const byKey = finder.byKey.bind(finder);
    // The timers have been searched by now, and the queues have not.
    finder.byKey = async function* (...args) {
      await mq.promote("t", "g", id);
      yield* byKey(...args);
    };
    const { messages } = await mq.find("t", { key: "k", order });
    assert.deepEqual(
      messages.map(({ offset }) => offset),
      [0],
    );
  });
}
