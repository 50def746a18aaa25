import assert from "node:assert/strict";
import { test } from "node:test";
import { isAudited } from "../../src/api/operations.ts";
import { ROUTES } from "../../src/http/routes/index.ts";
import { PATIENT } from "../support/server.ts";
import { captureLog } from "../support/warnings.ts";
import { startGuarded } from "./support.ts";

test("every route that deletes, moves or configures is audited, and no sending or receiving", () => {
  const audited = ROUTES.filter(isAudited).map(({ name }) => name);
  for (const name of "deleteTopic deleteGroup putGroup seek discard clean cancel rollback forceLeader configure".split(
    " ",
  ))
    assert.ok(audited.includes(name), name);
  for (const name of ["send", "receive", "settle", "status", "logRange"])
    assert.ok(!audited.includes(name), name);
});

test("a destructive act is logged with its token's name, unless it did nothing", PATIENT, async () => {
  await using server = await startGuarded();
  await server.mq.putGroup("t", "billing");
  await server.mq.send("t", "x");
  using log = captureLog();
  for (const body of ['{"to":"latest","dryRun":true}', '{"to":"never"}', '{"to":"latest"}'])
    await server.call("t-billing", "POST", "/v1/topics/t/groups/billing/seek", { body });
  await server.call("t-root", "DELETE", "/v1/topics/t");
  assert.deepEqual(log.lines, [
    'seek {"topic":"t","group":"billing","to":"latest"} by the token "billing" at 127.0.0.1: {"skipped":1,"replayed":0}',
    'deleteTopic {"topic":"t"} by the token on line 2 at 127.0.0.1',
  ]);
});

test("refusals are logged without the token, and their repeats are summed by the stop", PATIENT, async () => {
  await using server = await startGuarded();
  using log = captureLog("warning");
  for (let count = 0; count < 30; count++) {
    await server.call(`s3cret-${count}`, "GET", "/v1/topics");
    await server.call(undefined, "POST", `/v1/topics/t/messages?token=s3cret-${count}`);
  }
  await server.call("t-monitor", "DELETE", "/v1/topics/t");
  await server.mq.close();
  assert.deepEqual(
    log.lines.map((line) => line.replace(/[;,].*/, "")),
    [
      "Refused topics to a caller at 127.0.0.1: This broker does not know the token",
      'Refused deleteTopic to the token "prometheus" at 127.0.0.1: This token lacks the right admin',
      "59 more like this within a minute. The last: Refused send to a caller at 127.0.0.1: This broker does not know the token",
    ],
  );
  assert.doesNotMatch(log.lines.join(), /s3cret|t-monitor/);
});
