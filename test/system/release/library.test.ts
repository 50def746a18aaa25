/** A release's own contract suite, run with that release's client against today's broker. */
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { startServer } from "../../support/server.ts";
import { methodsOf } from "./names.ts";
import { builtReleases } from "./releases.ts";

const TOPIC_METHODS = ["topic", "topics", "putTopic"];
/** A later version may add members, but the release's cases compare whole topics. */
const ADDED = [
  "retention",
  "keepUnconsumed",
  "maxSize",
  "whenFull",
  "compact",
  "messages",
  "bytes",
  "delayed",
];
const asReleased = (info) =>
  Array.isArray(info)
    ? info.map(asReleased)
    : Object.fromEntries(Object.entries(info).filter(([name]) => !ADDED.includes(name)));

for (const release of builtReleases()) {
  const { connect } = await release.load("./client");
  const folder = join(release.root, "test/contract");
  const { contract, useSubjects } = await import(join(folder, "suite.ts"));
  const [offered, called] = [new Set(), new Set()];

  useSubjects({
    async [`the client of ${release.name}`](options, parts) {
      const mq = parts.use(connect(parts.use(await startServer({ broker: options })).url));
      for (const name of methodsOf(mq)) {
        offered.add(name);
        const method = mq[name].bind(mq);
        mq[name] = (...args) => {
          called.add(name);
          // One case expects a refusal for leaving `queues` out, which is allowed now. It gets a count that is not.
          if (name === "putTopic") args[1] = { ...args[1], queues: args[1].queues ?? 0 };
          const result = method(...args);
          return TOPIC_METHODS.includes(name) ? result.then(asReleased) : result;
        };
      }
      return mq;
    },
  });
  for (const file of readdirSync(folder)) if (file.endsWith(".test.ts")) await import(join(folder, file));

  contract("a lone broker describes itself as a cluster, and refuses to change that", async (mq) => {
    await mq.putGroup("t", "g");
    assert.deepEqual(
      (await mq.cluster()).shards.map(({ leader }) => leader),
      [0],
    );
    assert.deepEqual(await mq.clusterGroups(), [{ topic: "t", name: "g", shard: 0 }]);
    const changes = {
      reassign: [0, [1]],
      electPreferred: [],
      configure: [{ retention: "7d" }],
      forceLeader: [0, 1],
    };
    for (const [name, args] of Object.entries(changes))
      await assert.rejects(mq[name](...args), { code: "invalid_request" });
  });

  test(`those cases called every method of the client of ${release.name}`, () => {
    assert.ok(called.has("send"));
    assert.deepEqual([...offered.difference(called)], []);
  });
}
