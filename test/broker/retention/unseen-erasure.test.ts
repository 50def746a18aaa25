import assert from "node:assert/strict";
import { CONTROL_TOPIC } from "../../../src/store/format/topics.ts";
import { rig } from "../../support/rig.ts";
import { test } from "../groups/support.ts";
import { retireAll } from "./support.ts";

test("erasing a delayed message that was cancelled in the archive takes its bytes too", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "forever" });
  await r.mq.send("t", "plain".padEnd(5000));
  const { id } = await r.mq.send("t", "personal", { delay: "10h" });
  await retireAll(r);
  await r.mq.cancel(id);
  const archivedTopics = () => r.mq.store.archive.topics.toSorted();
  await r.mq.clean();
  assert.deepEqual(archivedTopics(), [CONTROL_TOPIC.timer, "t"]);
  assert.deepEqual(await r.mq.erase("t", { ids: [id] }), { erased: 0 });
  await r.mq.clean();
  assert.deepEqual(archivedTopics(), ["t"]);
});
