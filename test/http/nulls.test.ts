import assert from "node:assert/strict";
import { test } from "node:test";
import { jsonSchemaOf } from "../../src/http/openapi/json-schema.ts";
import { ROUTES } from "../../src/http/routes/index.ts";
import { startServer } from "../support/server.ts";

const GROUP = "/v1/topics/t/groups/g";

async function call(server, method, path, body) {
  const response = await fetch(server.url + path, { method, body: JSON.stringify(body) });
  return { status: response.status, ...(await response.json()) };
}

/** The least that a schema takes, and with `nulls`, a null for every member that it leaves out. */
function least({ type, anyOf, properties, required = [], items }, nulls) {
  if (anyOf) return least(anyOf[0], nulls);
  if (type === "array") return [least(items, nulls)];
  if (type !== "object") return type === "string" ? "x" : 1;
  const members = Object.entries(properties ?? {}).flatMap(([name, member]) => {
    const isGiven = required.includes(name) || name === "body" || member.items?.type === "object";
    if (isGiven) return [[name, least(member, nulls)]];
    return nulls && name !== "ids" ? [[name, null]] : [];
  });
  return Object.fromEntries(members);
}

test("but for a policy, a limit or a job's JSON, a null member is one that was left out", () => {
  const request = new Request("http://127.0.0.1/");
  const routes = ROUTES.filter(({ body }) => body?.mediaType === "application/json");
  assert.ok(routes.length >= 12);
  for (const { name, path, body } of routes) {
    const [withNulls, without] = [true, false].map((nulls) => {
      const json = JSON.stringify(least(jsonSchemaOf(body.schema), nulls));
      return body.decode(new TextEncoder().encode(json), request);
    });
    const meaningful = {
      putTopic: {
        retention: null,
        keepUnconsumed: null,
        maxSize: null,
        whenFull: null,
        compact: null,
        dedupWindow: null,
        dedupBy: null,
      },
      putGroup: {
        timeout: null,
        maxLeased: null,
        perKey: null,
        rate: null,
        keyRate: null,
        deadLetterTopic: null,
      },
      settle: { ...without, extend: [{ receipt: "x", progress: null }] },
    };
    assert.deepEqual(withNulls, meaningful[name] ?? without, path);
  }
});

test("null ids are no dead letters, where no ids are all of them", async () => {
  await using server = await startServer();
  await server.mq.send("t", "x");
  const [{ receipt }] = (await server.mq.receive("t", "g")).messages;
  const settlement = { ack: null, dead: [{ receipt, error: null }] };
  assert.deepEqual(await call(server, "POST", `${GROUP}/settle`, settlement), { status: 200, failed: [] });
  assert.equal((await call(server, "POST", `${GROUP}/redrive`, { ids: null })).redriven, 0);
  assert.equal((await call(server, "POST", `${GROUP}/discard`, { ids: null })).discarded, 0);
  assert.equal((await call(server, "POST", `${GROUP}/discard`, {})).discarded, 1);
});

test("a null does not hide a missing member, a misspelt one or a wrong value", async () => {
  await using server = await startServer();
  for (const [path, body, detail] of [
    [`${GROUP}/seek`, { to: null }, /member to is missing/],
    [`${GROUP}/settle`, { akc: null }, /nearest is ack/],
    [`${GROUP}/settle`, { ack: [null], dead: null }, /ack\[0\] is null/],
    [
      "/v1/topics/t/batch",
      { messages: [{ body: "x", properties: { a: null } }] },
      /not an object of strings/,
    ],
  ]) {
    const answer = await call(server, "POST", path, body);
    assert.equal(answer.status, 400);
    assert.match(answer.detail, detail);
  }
});
