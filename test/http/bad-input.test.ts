import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT, startServer } from "../support/server.ts";

const SEND = "POST /v1/topics/t/messages";
const BATCH = "POST /v1/topics/t/batch";
const READ = "GET /v1/topics/t/queues/0/messages";
const GROUP = "POST /v1/topics/t/groups/g";
const one = (message) => JSON.stringify({ messages: [{ body: "good" }, message] });

const CASES = [
  ["GET /v1/topic", undefined, 404, "not_found", /nearest is \/v1\/topics$/],
  ["GET /topics/orders", undefined, 404, "not_found", /nearest is \/v1\/topics\/\{topic\}$/],
  ["POST /v1/topics/t/groups/billing/ack", "{}", 404, "not_found", /\{group\}\/settle$/],
  ["POST /v1/topics/t/message", "x", 404, "not_found", /nearest is \/v1\/topics\/\{topic\}\/messages/],
  ["DELETE /v1/status", undefined, 405, "invalid_request", /use GET/],
  ["POST /v1/topics/a%2Fb/messages", "x", 400, "invalid_name", /a\/b/],
  ["POST /v1/topics/%FF/messages", "x", 400, "invalid_name", /%FF/],
  ["POST /v1/topics/rmq_sys_keel_x/messages", "x", 400, "invalid_name", /rmq_sys_/],
  [`${SEND}?keys=a`, "x", 400, "invalid_request", /"keys".*nearest is key /],
  [`${SEND}?prop=a`, "x", 400, "invalid_request", /prop\.NAME/],
  [`${SEND}?__proto__=a`, "x", 400, "invalid_request", /no query parameter/],
  [`${SEND}?tag=a&tag=b`, "x", 400, "invalid_request", /"tag" is given twice/],
  [`${SEND}?prop.a=1&prop.a=2`, "x", 400, "invalid_request", /"prop.a" is given twice/],
  [`${SEND}?tag=%FF`, "x", 400, "invalid_request", /not percent-encoded UTF-8/],
  [`${SEND}?queue=`, "x", 400, "invalid_request", /queue is ""/],
  [`${SEND}?queue=1`, "x", 404, "queue_not_found", /queue/],
  [SEND, new Uint8Array(4 * 2 ** 20 + 1), 413, "too_large", /4 MiB/],
  ["GET /v1/transactions?tag=a", undefined, 400, "invalid_request", /takes none/],
  [`${SEND}?delay=-1s`, "x", 400, "invalid_request", /delay is "-1s"/],
  [`${SEND}?at=2030-02-30`, "x", 400, "invalid_request", /at is "2030-02-30"/],
  [`${SEND}?prepare=maybe`, "x", 400, "invalid_request", /true or false/],
  [`${SEND}?header=Authorization`, "x", 400, "invalid_request", /credential/],
  [`${SEND}?idempotencyHeader=COOKIE`, "x", 400, "invalid_request", /credential/],
  [`${SEND}?header=a+b`, "x", 400, "invalid_request", /name of a header/],
  [`${SEND}?idempotencyHeader=X-Id`, "x", 400, "invalid_request", /no header x-id/],
  [`${GROUP}/receive`, '{"lease":0}', 400, "invalid_request", /lease is 0/],
  [`${GROUP}/receive`, '{"wiat":1}', 400, "invalid_request", /nearest is wait/],
  [`${GROUP}/receive`, '{"wait":true}', 400, "invalid_request", /wait is true/],
  [`${GROUP}/discard`, "[]", 400, "invalid_request", /JSON object/],
  [`${GROUP}/discard`, "null", 400, "invalid_request", /JSON object/],
  [`${GROUP}/settle`, '{"ack":["x"]}', 404, "group_not_found", /g/],
  ["GET /v1/topics/t/events?from=soon", undefined, 400, "invalid_request", /from is "soon"/],
  ["GET /v1/topics/t/events?tag=", undefined, 400, "invalid_request", /tag is empty/],
  ["GET /v1/topics/u/events", undefined, 404, "topic_not_found", /u/],
  [BATCH, "", 400, "invalid_request", /not JSON/],
  [BATCH, '{"messages":[', 400, "invalid_request", /not JSON/],
  [BATCH, "null", 400, "invalid_request", /body is null; give a JSON object/],
  [BATCH, '[{"body":"x"}]', 400, "invalid_request", /messages is missing/],
  [BATCH, '{"mesages":[]}', 400, "invalid_request", /"mesages".*nearest is messages/],
  [BATCH, Uint8Array.of(0x22, 0xff, 0x22), 400, "invalid_request", /not UTF-8/],
  [BATCH, "[".repeat(100_000), 400, "invalid_request", /nested more than/],
  [BATCH, `[${"{},".repeat(200_000)}{}]`, 413, "too_large", /objects and arrays/],
  [BATCH, one({ body: "x", order_key: "a" }), 400, "invalid_request", /messages\[1\].order_key.*orderKey/],
  [
    BATCH,
    one({ body: { total: 1 } }),
    400,
    "invalid_request",
    /messages\[1\].body is Object; give a JSON string/,
  ],
  [BATCH, one({}), 400, "invalid_request", /exactly one/],
  [BATCH, one({ body: "x", bodyBase64: "eA==" }), 400, "invalid_request", /exactly one/],
  [BATCH, one({ bodyBase64: "e*A=" }), 400, "invalid_request", /not base64/],
  [BATCH, one({ body: "\ud800" }), 400, "invalid_request", /surrogate/],
  [BATCH, one({ body: "x", properties: { a: "\udc00" } }), 400, "invalid_request", /surrogate/],
  [BATCH, one({ body: "x", properties: ["a"] }), 400, "invalid_request", /object of strings/],
  [`${READ}?offset=ten`, undefined, 400, "invalid_offset", /"ten"/],
  [`${READ}?offset=9`, undefined, 400, "invalid_offset", /9/],
  ["GET /v1/topics/t/queues/x/messages", undefined, 400, "invalid_request", /queue is "x"/],
  ["PUT /v1/topics/t", '{"queue":2}', 400, "invalid_request", /nearest is queues/],
  ["PUT /v1/topics/t", " ".repeat(70_000), 413, "too_large", /64 KiB/],
];

test("each bad request gets a problem with cause and remedy, and writes nothing", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.send("t", "first");
  const { written } = (await server.mq.status()).positions;
  for (const [request, body, status, code, detail] of CASES) {
    const [method, path] = request.split(" ");
    const response = await fetch(server.url + path, { method, body });
    const problem = await response.json();
    const seen = `${request}: ${JSON.stringify(problem)}`;
    assert.equal(response.status, status, seen);
    assert.equal(response.headers.get("content-type"), "application/problem+json");
    assert.deepEqual(
      [problem.type, problem.status, problem.code, problem.retryable],
      ["about:blank", status, code, false],
      seen,
    );
    assert.match(problem.title, /^[A-Z]/);
    assert.match(problem.detail, detail);
    assert.match(problem.detail, /.; ./);
  }
  assert.equal((await server.mq.status()).positions.written, written);
});
