/** Walks the route table, so a route that is added is checked without being named here. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { Grant } from "../../src/access/grant.ts";
import { restrict } from "../../src/access/restricted.ts";
import { connect } from "../../src/client/index.ts";
import { createApp } from "../../src/http/index.ts";
import { ROUTES } from "../../src/http/routes/index.ts";
import { PATIENT } from "../support/server.ts";
import { startGuarded } from "./support.ts";

const UNKNOWN_ID = "0".repeat(32);
const isOpenToAll = ({ method, path }) =>
  method === "GET" && (path === "/healthz" || path === "/" || path.startsWith("/console"));
const GUARDED = ROUTES.filter((route) => !isOpenToAll(route));
const nameOf = ({ method, path }) => `${method} ${path}`;
const fill = (path, values = {}) =>
  path.replace(
    /\{(\w+)\}/g,
    (_, name) => ({ topic: "mine", group: "g", name: "s", id: UNKNOWN_ID, ...values })[name] ?? "0",
  );

/** Puts a message in every state that has an id, and returns the ids. */
async function populate(mq, topic, body) {
  const send = async (options) => (await mq.send(topic, body, options)).id;
  const ids = { plain: await send({ keys: [body] }), dead: await send() };
  const { messages } = await mq.receive(topic, "g", { max: 2 });
  await mq.settle(topic, "g", { dead: [{ receipt: messages[1].receipt, error: body }] });
  for (const state of ["delayed", "cancelled"]) ids[state] = await send({ delay: "1h" });
  for (const state of ["prepared", "committed", "rolledBack"]) ids[state] = await send({ prepare: true });
  await mq.putSchedule(topic, "s", { every: "1h", body });
  await mq.cancel(ids.cancelled);
  await mq.commit(ids.committed);
  await mq.rollback(ids.rolledBack);
  return ids;
}

test("only /healthz and the console's files answer without a token", PATIENT, async () => {
  await using server = await startGuarded();
  assert.deepEqual(GUARDED.filter(({ right }) => right === "none").map(nameOf), []);
  for (const route of GUARDED) {
    for (const method of route.method === "GET" ? ["GET", "HEAD"] : [route.method]) {
      for (const token of [undefined, "t-roo", "t-root0", "T-ROOT"]) {
        const { status, headers } = await server.call(token, method, fill(route.path));
        assert.deepEqual([status, headers.get("www-authenticate")], [401, "Bearer"], nameOf(route));
      }
      const inUrl = await server.call(undefined, method, `${fill(route.path)}?token=t-root`);
      assert.equal(inUrl.status, 401, nameOf(route));
    }
  }
  assert.deepEqual(await server.mq.topics(), []);
  assert.equal((await server.call(undefined, "GET", "/healthz")).status, 200);
});

test("each route needs its right, and admin has them all", PATIENT, async () => {
  await using server = await startGuarded();
  const holders = {
    send: ["t-send", "t-both"],
    read: ["t-read", "t-consume", "t-both"],
    consume: ["t-consume", "t-both"],
    monitor: ["t-monitor"],
    admin: [],
  };
  const needing = (wanted) => GUARDED.filter(({ right }) => right === wanted);
  assert.deepEqual(needing("monitor").map(nameOf), ["GET /v1/status", "GET /metrics"]);
  assert.deepEqual(
    needing("read")
      .filter(({ method }) => method !== "GET")
      .map(({ name }) => name),
    ["eventsTicket"],
  );
  for (const route of GUARDED) {
    for (const token of ["t-send", "t-consume", "t-both", "t-read", "t-monitor", "t-root"]) {
      const { status } = await server.call(token, route.method, fill(route.path));
      const mayCall = token === "t-root" || holders[route.right].includes(token);
      assert.ok(
        mayCall ? status !== 401 && status !== 403 : status === 403,
        `${token} ${nameOf(route)}: ${status}`,
      );
    }
  }
});

test("a read token makes no topic or group, and changes none", PATIENT, async () => {
  await using server = await startGuarded();
  const { mq } = server;
  const { plain } = await populate(mq, "mine", "x");
  const state = async () => [
    await mq.topics(),
    await mq.groups(),
    await mq.transactions(),
    await mq.schedules(),
  ];
  const before = await state();
  for (const route of GUARDED)
    for (const values of [{ id: plain }, { group: "new" }, { topic: "new" }])
      await server.call("t-read", route.method, fill(route.path, values));
  assert.deepEqual(await state(), before);
});

test("a token for some groups can neither see nor change another", PATIENT, async () => {
  await using server = await startGuarded();
  const { mq } = server;
  for (const topic of ["mine", "other"])
    for (const group of ["a", "b", "billing", "c", "g", "mail-1", "z"]) await mq.putGroup(topic, group);
  await mq.pause("mine", "g");
  const view = restrict(mq, new Grant(["admin"], ["*"], ["billing"]));
  for (const route of GUARDED) {
    const ask = async (group) =>
      (await server.call("t-billing", route.method, fill(route.path, { group }))).status;
    const isOfGroup = route.path.includes("{group}");
    const isClosed =
      isOfGroup || route.scope === "broker" || ["deleteTopic", "purge", "erase"].includes(route.name);
    assert.equal((await ask("g")) === 403, isClosed, nameOf(route));
    if (isOfGroup) assert.notEqual(await ask("mail-2"), 403, nameOf(route));
    if (isClosed && route.scope === "topic")
      await assert.rejects(view[route.name]("mine", "g"), { code: "forbidden" });
  }
  assert.equal((await mq.group("mine", "g")).paused, true);

  await mq.putGroup("mine", "mail-2");
  const list = async (path) =>
    (await server.call("t-billing", "GET", path)).json().groups.map(({ topic, name }) => `${topic}/${name}`);
  const own = ["mine/billing", "mine/mail-1", "mine/mail-2", "other/billing", "other/mail-1"];
  assert.deepEqual(await list("/v1/groups"), own);
  assert.deepEqual(await list("/v1/groups?limit=1"), own.slice(0, 1));
  assert.deepEqual(await list("/v1/groups?limit=2&after=mine/mail-1"), own.slice(2, 4));
  assert.deepEqual(await list("/v1/topics/mine/groups?limit=2"), own.slice(0, 2));
  assert.deepEqual(await list("/v1/topics/other/groups?limit=2&after=billing"), own.slice(4));
});

test("a token for one topic learns nothing of another, and changes nothing", PATIENT, async () => {
  await using server = await startGuarded();
  const { mq } = server;
  const ids = await populate(mq, "zz-secret", "zz-secret-body");
  await populate(mq, "mine", "mine");
  const state = async () => [
    await mq.topic("zz-secret"),
    await mq.groups("zz-secret"),
    await mq.schedules(),
    await mq.transactions(),
    (await mq.status()).held,
  ];
  const before = await state();
  const ask = async ({ method, path }, values, hidden) => {
    const { status, text, headers } = await server.call("t-mine", method, fill(path, values));
    return { status, type: headers.get("content-type"), text: text.replaceAll(hidden, "?") };
  };
  const answering = [];
  for (const route of GUARDED) {
    if (route.path.includes("{topic}")) {
      const real = await ask(route, { topic: "zz-secret" }, "zz-secret");
      assert.equal(real.status, 403, nameOf(route));
      assert.deepEqual(real, await ask(route, { topic: "absent" }, "absent"), nameOf(route));
    } else if (route.path.includes("{id}")) {
      const unknown = await ask(route, {}, UNKNOWN_ID);
      assert.equal(unknown.status, 404, nameOf(route));
      const forRoot = await server.call("t-root", route.method, fill(route.path));
      assert.equal(forRoot.text.replaceAll(UNKNOWN_ID, "?"), unknown.text);
      for (const [kind, id] of Object.entries(ids)) {
        for (const spelling of [id, id.toLowerCase()])
          assert.deepEqual(
            await ask(route, { id: spelling }, spelling),
            unknown,
            `${nameOf(route)}, ${kind}`,
          );
      }
    } else {
      const { status, text } = await server.call("t-mine", route.method, fill(route.path));
      assert.doesNotMatch(text, /zz-secret/, nameOf(route));
      if (status !== 403) answering.push(route.path);
    }
  }
  // Counts and sizes tell of other topics without naming them, so all else must refuse.
  const filtered = ["/openapi.json", "/v1/groups", "/v1/schedules", "/v1/topics", "/v1/transactions"];
  assert.deepEqual(
    answering.filter((path) => !filtered.includes(path)),
    [],
  );
  assert.deepEqual(await state(), before);
});

test("a token for one topic can use every route of that topic", PATIENT, async () => {
  await using server = await startGuarded();
  const bodies = {
    batch: { messages: [{ body: "x" }] },
    each: { messages: [{ body: "x" }] },
    settle: {},
    erase: { key: "k" },
    seek: { to: "earliest" },
    "{topic}": { queues: 2 },
    "{name}": { every: "2h", body: "x" },
  };
  for (const route of GUARDED.filter(({ path }) => path.includes("{topic}"))) {
    await server.mq.putGroup("mine-too", "g");
    const body = route.body && JSON.stringify(bodies[route.path.split("/").at(-1)] ?? {});
    await server.mq.putSchedule("mine-too", "s", { every: "1h", body: "x" });
    const { id } = await server.mq.send("mine-too", "x", { delay: "1h" });
    const query = route.name === "listJobs" ? "?state=delayed" : "";
    const path = fill(route.path, { topic: "mine-too", id }) + query;
    const answer = await server.call("t-mine", route.method, path, { body });
    assert.equal(answer.status, route.status, `${nameOf(route)}: ${answer.text}`);
  }
});

test("its own ids answer as they do for any token, repeats included", PATIENT, async () => {
  await using server = await startGuarded();
  for (const route of GUARDED.filter(({ scope }) => scope === "id")) {
    const statuses = async (token, topic) => {
      const ids = Object.values(await populate(server.mq, topic, "x"));
      await server.mq.deleteGroup(topic, "g");
      const answers = ids.map((id) => server.call(token, route.method, fill(route.path, { id })));
      return (await Promise.all(answers)).map(({ status }) => status);
    };
    const expected = await statuses("t-root", "other");
    assert.ok(expected.includes(200));
    assert.deepEqual(await statuses("t-mine", "mine"), expected, nameOf(route));
  }
});

test("filtering never ends a page early", PATIENT, async () => {
  await using server = await startGuarded();
  for (const topic of ["a", "b", "c", "mine", "mine-1", "mine-2", "mine0", "z"]) {
    await server.mq.putGroup(topic, "g");
    await server.mq.send(topic, "x", { prepare: true });
    await server.mq.putSchedule(topic, "s", { every: "1h", body: "x" });
  }
  const list = async (what, query = "") => {
    const answer = (await server.call("t-mine", "GET", `/v1/${what}?${query}`)).json();
    return answer[what].map((item) => item.topic ?? item.name);
  };
  for (const what of ["topics", "groups", "transactions", "schedules"])
    assert.deepEqual(await list(what), ["mine", "mine-1", "mine-2"]);
  for (const [what, after] of [
    ["topics", "mine-1"],
    ["groups", "mine-1/g"],
    ["schedules", "mine-1/s"],
  ]) {
    assert.deepEqual(await list(what, "limit=2"), ["mine", "mine-1"]);
    assert.deepEqual(await list(what, `limit=2&after=${after}`), ["mine-2"]);
    assert.deepEqual(await list(what, "prefix=z"), []);
    assert.equal((await server.call("t-mine", "GET", `/v1/${what}?limit=0`)).status, 400);
  }
});

test("a page of a token's groups costs no more than the page, whatever its topics", PATIENT, async () => {
  await using server = await startGuarded();
  const { mq } = server;
  for (const topic of ["a", "a-1", "a-2", "ab", "b", "b-1", "c", "c1", "d"])
    for (const group of ["g", "h"]) await mq.putGroup(topic, group);
  let built = 0;
  const counting = {
    async groups(...args) {
      const groups = await mq.groups(...args);
      built += groups.length;
      return groups;
    },
  };
  const grant = new Grant(["consume"], ["c*", "c", "c1*", "a-*", "a-1", "a", "absent", "B", "b-1"]);
  const view = restrict(counting, grant);
  for (const prefix of [undefined, "a", "a/", "a-1/h", "b", "c1", "d/"])
    for (const after of [undefined, "a", "a/g", "a-1/h", "b", "c/h", "z"])
      for (const limit of [undefined, 1, 3]) {
        const all = await mq.groups(undefined, { prefix, after });
        const expected = all.filter(({ topic }) => grant.covers(topic)).slice(0, limit);
        built = 0;
        const page = await view.groups(undefined, { prefix, after, limit });
        assert.deepEqual([page, built], [expected, expected.length], `${prefix} ${after} ${limit}`);
      }
});

test("a receipt or a request key of another topic is of no use", PATIENT, async () => {
  await using server = await startGuarded();
  const { mq } = server;
  const [first] = await mq.sendBatch("zz-secret", [{ body: "x" }], { requestKey: "same-key" });
  const batch = await server.call("t-mine", "POST", "/v1/topics/mine/batch?requestKey=same-key&retry=true", {
    body: '{"messages":[{"body":"x"}]}',
  });
  const [own] = batch.json().results;
  assert.deepEqual([own.topic, own.id === first.id], ["mine", false]);

  const { receipt } = (await mq.receive("zz-secret", "g")).messages[0];
  await mq.receive("mine", "g");
  const body = JSON.stringify({ ack: [receipt] });
  const settled = await server.call("t-mine", "POST", "/v1/topics/mine/groups/g/settle", { body });
  assert.doesNotMatch(settled.text, /zz-secret/);
  assert.equal((await mq.group("zz-secret", "g")).leased, 1);
});

test("a method without a rule is closed", () => {
  const view = restrict({ status() {}, addedLater() {} }, new Grant(["admin"], ["mine"]));
  for (const name of ["status", "addedLater"]) assert.throws(() => view[name](), { code: "forbidden" });
});

test("routes over a connected broker filter ids too", PATIENT, async () => {
  await using server = await startGuarded();
  await using remote = connect(server.mq.url, { token: "t-root" });
  const app = createApp(remote, { tokenFile: server.tokenFile });
  for (const [topic, status] of [
    ["other", 404],
    ["mine", 200],
  ]) {
    const { delayed, prepared } = await populate(server.mq, topic, "x");
    const ask = (method, path) => app.request(path, { method, headers: { authorization: "Bearer t-mine" } });
    assert.equal((await ask("DELETE", `/v1/messages/${delayed}`)).status, status);
    assert.equal((await ask("POST", `/v1/transactions/${prepared}/commit`)).status, status);
  }
});

test("the refusal of a mistyped topic names no topic that the token is not for", PATIENT, async () => {
  await using server = await startGuarded({ autoCreateTopics: false });
  for (const name of ["mine_secret", "mine-orders"]) await server.mq.putTopic(name, { queues: 1 });
  const body = JSON.stringify({ messages: [{ body: "x" }] });
  for (const path of ["messages?header=x-event", "batch", "each", "groups/g/receive"]) {
    const ask = async (token, topic) =>
      (
        await server.call(token, "POST", `/v1/topics/${topic}/${path}`, {
          body: path.includes("/") ? "{}" : body,
        })
      ).text;
    assert.match(await ask("t-root", "mine-secret"), /use mine_secret if/);
    assert.match(await ask("t-mine", "mine-order"), /use mine-orders if/);
    const hidden = await ask("t-mine", "mine-secret");
    assert.match(hidden, /topic_not_found/);
    assert.doesNotMatch(hidden, /mine_secret/);
  }
});
