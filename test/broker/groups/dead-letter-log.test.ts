import assert from "node:assert/strict";
import { rig } from "../../support/rig.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { advanceUntil, test } from "./support.ts";

test("each way to become a dead letter is logged with its cause, and repeats are summed", async () => {
  using warnings = captureWarnings();
  await using r = await rig();
  await r.mq.putGroup("t", "g", { maxAttempts: 1, lease: "1s" });
  await r.mq.sendBatch("t", Array(52).fill({ body: "x" }));
  const [lapsing, givenUp, ...failed] = (await r.mq.receive("t", "g", { max: 52 })).messages;
  await r.mq.settle("t", "g", {
    retry: failed.map(({ receipt }, index) => ({ receipt, error: `No card\u001b\n  at line ${index}` })),
    dead: [{ receipt: givenUp.receipt }],
  });
  await advanceUntil(r, async () => (await r.mq.group("t", "g")).dead === 52);
  const { lastError } = (await r.mq.dead("t", "g")).messages.find(({ id }) => id === lapsing.id);
  await r.mq.close();
  const start = "A message of t is a dead letter of g:";
  assert.deepEqual(warnings.lines, [
    `${start} "No card\\u001b"`,
    `${start} no error was given`,
    `${start} "${lastError}"`,
    `49 more like this within a minute. The last: ${start} "No card\\u001b"`,
  ]);
});
