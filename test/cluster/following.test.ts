import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { FRAME_TYPE, FrameWriter, NO_FIELDS } from "../../src/client/frame.ts";
import { Transport } from "../../src/client/transport.ts";
import { follow } from "../../src/cluster/replication/following.ts";
import { FETCH_BYTES } from "../../src/cluster/replication/protocol.ts";

test("a batch larger than one fetch gets longer than one fetch's time to arrive", async () => {
  const batchBytes = FETCH_BYTES + 1;
  const slowLink = async (url, { signal }) => {
    const mostBytes = Number(new URL(url).searchParams.get("mostBytes"));
    if (!mostBytes) return Response.json({});
    if (mostBytes > FETCH_BYTES) await sleep(400, undefined, { signal });
    const frame = new FrameWriter();
    frame.add(new Uint8Array(Math.min(mostBytes, batchBytes)), NO_FIELDS);
    return new Response(frame.finish({ highWater: 0 }), { headers: { "content-type": FRAME_TYPE } });
  };
  const replica = {
    end: 0,
    sharedWith: () => 0,
    follow() {},
    raiseFormat() {},
    keepUp: async () => {},
    append(bytes) {
      if (bytes.length === batchBytes) throw new Error("It arrived whole");
    },
  };
  const following = follow({
    replica,
    leader: new Transport("http://127.0.0.1:1", { timeout: 200, fetch: slowLink }),
    greeting: { broker: 2, epoch: 1 },
    signal: new AbortController().signal,
    revision: () => 1,
    beforeTruncate() {},
    onTruncated() {},
    onAcknowledged() {},
    isInSync: () => true,
  });
  await assert.rejects(following, /It arrived whole/);
});
