import assert from "node:assert/strict";
import { test } from "node:test";
import { Hono } from "hono";
import { connect } from "../../src/client/index.ts";
import { createApp } from "../../src/http/index.ts";
import { ROUTES } from "../../src/http/routes/index.ts";
import { PATIENT, startBroker } from "../support/server.ts";
import { startGuarded, statusUnderName } from "./support.ts";

const SEND = "/v1/topics/mine/messages";
const HOOK = "t-hook+/=";
const APP = "https://app.example";

test("a foreign Origin is 403 on every route, with a token or without", PATIENT, async () => {
  for (const tokens of ["", "t-root"]) {
    await using server = await startGuarded({ tokens, allowOrigin: APP });
    const from = (origin, method = "POST", path = SEND) =>
      server.call("t-root", method, path, { headers: { origin } });
    for (const { method, path } of ROUTES) {
      const { status, headers } = await from("https://other.example", method, path.replace(/\{\w+\}/g, "0"));
      assert.deepEqual([status, headers.get("access-control-allow-origin")], [403, null], path);
    }
    for (const origin of ["null", "", `${APP}.other.example`, "http://app.example", "http://127.0.0.1:1"])
      assert.match((await from(origin)).json().detail, /--allow-origin/, origin);
    assert.deepEqual(await server.mq.topics(), []);
    assert.equal((await from(server.mq.url)).status, 201);
  }
});

test(
  "an allowed origin gets a preflight with no token, and can read answers and refusals",
  PATIENT,
  async () => {
    await using server = await startGuarded({ allowOrigin: ["HTTPS://App.example:443/"] });
    const asked = {
      "access-control-request-method": "POST",
      "access-control-request-headers": "authorization",
    };
    const preflight = await server.call(undefined, "OPTIONS", SEND, { headers: { origin: APP, ...asked } });
    assert.equal(preflight.headers.get("access-control-allow-headers"), "authorization");
    const headers = { origin: APP };
    const answers = [
      preflight,
      await server.call("t-root", "POST", SEND, { headers }),
      await server.call("t-root", "GET", "/v1/topics/mine/events", { headers }),
      await server.call(undefined, "POST", SEND, { headers }),
      await server.call("t-root", "GET", "/v1/nothing", { headers }),
    ];
    assert.deepEqual(
      answers.map(({ status }) => status),
      [204, 201, 200, 401, 404],
    );
    for (const answer of answers) {
      assert.equal(answer.headers.get("access-control-allow-origin"), APP);
      assert.match(answer.headers.get("vary"), /Origin/);
    }
  },
);

test("a foreign Host is 403 only when there are no tokens", PATIENT, async () => {
  await using bare = await startGuarded({ tokens: "", allowHost: "MQ.example" });
  const url = `${bare.mq.url}/v1/topics`;
  for (const host of ["localhost:1", "127.0.0.1", "[::1]:7480", "mq.example", "Mq.Example.:80"])
    assert.equal(await statusUnderName(url, host), 200, host);
  for (const host of ["a.example", "a.example", "localhost.a.example", "127.0.0.1.a.example", "a.mq.example"])
    assert.equal(await statusUnderName(url, host, { origin: `http://${host}` }), 403, host);
  await using guarded = await startGuarded();
  const authorization = "bearer t-root";
  assert.equal(await statusUnderName(`${guarded.mq.url}/v1/topics`, "a.example", { authorization }), 200);
});

test("a send-only token works in the URL, and no refusal repeats a token", PATIENT, async () => {
  await using server = await startGuarded();
  const post = (query, token) => server.call(token, "POST", `${SEND}?${query}`);
  for (const query of [`token=${HOOK}`, `tag=a&token=${encodeURIComponent(HOOK)}&prop.token=kept`])
    assert.equal((await post(query, "the-senders-own")).status, 201);
  assert.deepEqual((await server.mq.read("mine")).messages[1].properties, { token: "kept" });
  for (const [query, status] of [
    ["token=t-both", 401],
    ["token=t-wrong%", 401],
    ["token=", 401],
    ["token=t-send&tga=x", 400],
    ["token=t-send&tag=%ff", 400],
  ]) {
    const answer = await post(query);
    assert.equal(answer.status, status, query);
    assert.doesNotMatch(answer.text, /t-(both|wrong|send)/);
  }
});

test("a client shows its token on sends, events and work, and never in an error", PATIENT, async () => {
  await using server = await startGuarded();
  await using mq = connect(server.mq.url, { token: "\ufefft-mine\r\n" });
  const { id } = await mq.send("mine", "x");
  const events = mq.events("mine", { from: "earliest" })[Symbol.asyncIterator]();
  assert.equal((await events.next()).value.message.id, id);
  assert.equal((await mq.receive("mine", "g")).messages[0].id, id);
  await assert.rejects(mq.send("other", "x"), { code: "forbidden" });
  await assert.rejects(connect(server.mq.url).send("mine", "x"), { code: "unauthorized" });
  for (const token of ["s3cret\nb", "s3cret\0", "s3cret\u20ac", "Bearer s3cret", "", null, ["s3cret"]]) {
    const refusal = { code: "invalid_setting", message: /^The token (?!.*s3cret)/s };
    assert.throws(() => connect(server.mq.url, { token }), refusal);
  }
});

test("a kept header never stores the caller's token", PATIENT, async () => {
  await using server = await startGuarded();
  const encoded = encodeURIComponent(HOOK);
  for (const option of ["header", "idempotencyHeader"]) {
    for (const [bearer, query, value] of [
      [HOOK, "", HOOK],
      [HOOK, "", `Bearer ${HOOK}`],
      [undefined, `&token=${encoded}`, `${SEND}?token=${encoded}`],
      [undefined, `&token=${encoded}`, HOOK],
      [undefined, `&token=${HOOK}`, `/login?next=${encoded}`],
    ]) {
      const headers = { "x-copy": value };
      const answer = await server.call(bearer, "POST", `${SEND}?${option}=X-Copy${query}`, { headers });
      assert.match(answer.json().detail, /x-copy holds this request's token/);
      assert.doesNotMatch(answer.text, /t-hook/);
    }
    assert.equal((await server.call(HOOK, "POST", `${SEND}?${option}=Authorization`)).status, 400);
  }
  assert.deepEqual(await server.mq.topics(), []);
  await server.call(HOOK, "POST", `${SEND}?header=X-Event`, { headers: { "x-event": "push" } });
  assert.deepEqual((await server.mq.read("mine")).messages[0].properties, { "x-event": "push" });
});

test("a content type with line breaks or markup adds no header and runs nothing", PATIENT, async () => {
  await using server = await startGuarded();
  for (const [contentType, served] of [
    ["text/html", "text/html"],
    ["a/b\r\nset-cookie: a=b", "application/octet-stream"],
    ["a/\u001b[31mb", "application/octet-stream"],
  ]) {
    const { id } = await server.mq.send("mine", "<script>1</script>", { contentType });
    const { headers } = await server.call("t-mine", "GET", `/v1/messages/${id}/body`);
    assert.deepEqual(
      ["content-type", "content-disposition", "x-content-type-options", "set-cookie"].map((name) =>
        headers.get(name),
      ),
      [served, "attachment", "nosniff", null],
    );
  }
});

test("mounted routes have no guard unless given an option, and never guard the host's own", async () => {
  await using broker = await startBroker();
  const url = "https://shop.example/mq/v1/topics";
  const mount = (options) =>
    new Hono().route("/mq", createApp(broker.mq, options)).get("/mq/own", (c) => c.text(""));
  assert.equal((await mount().request(url, { headers: { origin: APP } })).status, 200);
  const app = mount({ token: "t-root" });
  assert.equal((await app.request(url)).status, 401);
  assert.equal((await app.request(url, { headers: { authorization: "Bearer t-root" } })).status, 200);
  assert.equal((await app.request("/mq/own")).status, 200);
  assert.throws(() => mount({ token: "" }), /token is not valid/);
  assert.throws(() => mount({ tokn: "t-root" }), /no setting "tokn"; the nearest is token/);
});
