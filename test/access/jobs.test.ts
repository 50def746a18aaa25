import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { PATIENT, until } from "../support/server.ts";
import { captureLog } from "../support/warnings.ts";
import { startGuarded } from "./support.ts";

const SCHEDULE = JSON.stringify({ every: "1h", body: "private", properties: { card: "private" } });

test("reading jobs takes read, changing them admin, and changing a schedule send", PATIENT, async () => {
  await using server = await startGuarded();
  await server.mq.putGroup("t", "g");
  const { id } = await server.mq.send("t", "x", { delay: "1h" });
  const readers = ["t-read", "t-consume"];
  for (const [method, path, allowed] of [
    ["GET", `groups/g/jobs/${id}`, readers],
    ["GET", "groups/g/jobs?state=delayed", readers],
    ["GET", "groups/g/workers", readers],
    ["POST", `groups/g/jobs/${id}/promote`, ["t-root"]],
    ["DELETE", `groups/g/jobs/${id}`, ["t-root"]],
    ["PUT", "schedules/s", ["t-send"]],
    ["GET", "schedules/s", readers],
    ["DELETE", "schedules/s", ["t-send"]],
  ]) {
    for (const token of new Set(["t-send", "t-monitor", ...readers, ...allowed])) {
      const body = method === "PUT" ? SCHEDULE : undefined;
      const { status } = await server.call(token, method, `/v1/topics/t/${path}`, { body });
      assert.equal(status, allowed.includes(token) ? 200 : 403, `${token} ${method} ${path}`);
    }
  }
});

test("a token cannot have dead letters go to a topic to which it may not send", PATIENT, async () => {
  await using server = await startGuarded();
  await server.mq.putTopic("mine");
  const put = async (token, path, body) =>
    (await server.call(token, "PUT", `/v1/topics/${path}`, { body: JSON.stringify(body) })).status;
  const policy = { metadata: { "sqs:attribute:RedrivePolicy": "{}" } };
  for (const [token, path, body, status] of [
    ["t-consume", "mine/groups/g", { deadLetterTopic: "secret" }, 403],
    ["t-mine", "mine/groups/g", { deadLetterTopic: "secret" }, 403],
    ["t-mine", "mine", policy, 403],
    ["t-mine", "mine", { metadata: { owner: "me" } }, 200],
    ["t-root", "mine/groups/g", { deadLetterTopic: "secret" }, 200],
    ["t-root", "mine", policy, 200],
  ])
    assert.equal(await put(token, path, body), status, `${token} ${JSON.stringify(body)}`);
});

test("under a token's own topic, another topic's job is as one that never was", PATIENT, async () => {
  await using server = await startGuarded();
  const { mq } = server;
  await mq.putGroup("mine", "g");
  const send = async (options) => (await mq.send("secret", "x", options)).id;
  const ids = [await send(), await send(), await send(), await send({ delay: "1h" })];
  const [done, retried] = (await mq.receive("secret", "g", { max: 2 })).messages;
  await mq.settle("secret", "g", {
    ack: [{ receipt: done.receipt, result: "private" }],
    retry: [{ receipt: retried.receipt, delay: "1h" }],
  });
  const states = () => Promise.all(ids.map((id) => mq.job("secret", "g", id)));
  const before = await states();
  for (const [method, end] of [
    ["GET", ""],
    ["GET", "?wait=5m"],
    ["POST", "/promote"],
    ["DELETE", ""],
  ]) {
    const ask = async (id) => {
      const { status, text } = await server.call(
        "t-mine",
        method,
        `/v1/topics/mine/groups/g/jobs/${id}${end}`,
      );
      return [status, text.replace(id, "ID")];
    };
    const unknown = await ask("0".repeat(32));
    assert.equal(unknown[0], 404, method + end);
    for (const id of ids) assert.deepEqual(await ask(id), unknown, method + end);
  }
  assert.deepEqual(await states(), before);
});

test("changes to jobs and schedules are logged, without a message's content", PATIENT, async () => {
  await using server = await startGuarded();
  await server.mq.putGroup("t", "billing");
  const { id } = await server.mq.send("t", "x", { delay: "1h" });
  using log = captureLog();
  const job = `/v1/topics/t/groups/billing/jobs/${id}`;
  await server.call("t-billing", "GET", job);
  await server.call("t-billing", "POST", `${job}/promote`);
  await server.call("t-billing", "DELETE", job);
  await server.call("t-billing", "PUT", "/v1/topics/t/schedules/s", { body: SCHEDULE });
  await server.call("t-billing", "DELETE", "/v1/topics/t/schedules/s");
  assert.deepEqual(
    log.lines.filter((line) => line.includes("by the token")),
    [
      `promote {"topic":"t","group":"billing","id":"${id}"}`,
      `removeJob {"topic":"t","group":"billing","id":"${id}"}`,
      'putSchedule {"topic":"t","name":"s","every":"1h"}',
      'deleteSchedule {"topic":"t","name":"s"}',
    ].map((act) => `${act} by the token "billing" at 127.0.0.1`),
  );
});

test("a token that is revoked while it waits for a job learns nothing of it", PATIENT, async () => {
  await using server = await startGuarded();
  const { mq } = server;
  const { id } = await mq.send("t", "x");
  const [{ receipt }] = (await mq.receive("t", "g")).messages;
  await mq.settle("t", "g", { extend: [{ receipt, progress: "private" }] });
  const answer = server.call("t-read", "GET", `/v1/topics/t/groups/g/jobs/${id}?wait=1m`);
  await until(() => !mq.services.journal.jobWatch.isIdle);
  writeFileSync(server.tokenFile, "t-root\n");
  await mq.reloadAccess();
  const { status, text } = await answer;
  assert.equal(status, 401);
  assert.doesNotMatch(text, /private|leased/);
});
