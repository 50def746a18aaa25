import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { ROUTES } from "../../src/http/routes/index.ts";
import { PATIENT, until } from "../support/server.ts";
import { startGuarded } from "./support.ts";

const askTicket = (server, token, body = undefined) =>
  server.call(token, "POST", "/v1/topics/t/events/ticket", { body: body && JSON.stringify(body) });
const statusWith = async (server, ticket, path = "/v1/topics/t/events", method = "GET") =>
  (await server.call(undefined, method, `${path}?ticket=${ticket}`)).status;

test("a ticket opens one topic's stream, on any broker that has its token", PATIENT, async () => {
  await using server = await startGuarded();
  await using other = await startGuarded();
  for (const { mq } of [server, other]) for (const topic of ["t", "u"]) await mq.send(topic, "x");
  const { ticket, expiresAt } = (await askTicket(server, "t-root")).json();
  assert.doesNotMatch(ticket, /t-root|[^\w.-]/);
  assert.deepEqual([await statusWith(server, ticket), await statusWith(other, ticket)], [200, 200]);

  assert.equal(await statusWith(server, ticket, "/v1/topics/u/events"), 401);
  assert.equal((await server.call(ticket, "GET", "/v1/topics/t/events")).status, 401);
  for (const { name, method, path, right } of ROUTES) {
    if (name !== "events" && right !== "none")
      assert.equal(await statusWith(server, ticket, path.replace(/\{\w+\}/g, "t"), method), 401, name);
  }
  for (const changed of [ticket.replace(expiresAt, expiresAt + 1), ticket.slice(0, -1), "none", "%FF", ""])
    assert.equal(await statusWith(server, changed), 401, changed);

  for (const [tokens, status] of [
    ["t-root send", 403],
    ["t-new", 401],
  ]) {
    writeFileSync(server.tokenFile, tokens);
    await server.mq.reloadAccess();
    assert.equal(await statusWith(server, ticket), status);
  }
});

test("a stream ends with its ticket, which lasts at most a day", PATIENT, async () => {
  await using server = await startGuarded();
  await server.mq.send("t", "x");
  const { ticket, expiresAt } = (await askTicket(server, "t-read", { ttl: "1s" })).json();
  const url = `${server.mq.url}/v1/topics/t/events?ticket=${ticket}`;
  await (await fetch(url)).text();
  await until(() => Date.now() >= expiresAt);
  assert.match((await (await fetch(url)).json()).detail, /has expired; get another/);
  for (const ttl of [0, "25h"]) assert.equal((await askTicket(server, "t-read", { ttl })).status, 400);
});

test("a broker with no tokens gives and takes tickets too", PATIENT, async () => {
  await using server = await startGuarded({ tokens: "" });
  await server.mq.send("t", "x");
  assert.equal(await statusWith(server, (await askTicket(server)).json().ticket), 200);
});
