import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../support/server.ts";
import { startGuarded } from "./support.ts";

test("only a token that could list the nearest topic is told its name", PATIENT, async () => {
  const tokens = "all send\nsome send ord*\nreader send,read\n";
  await using server = await startGuarded({ tokens, autoCreateTopics: false });
  await server.mq.putTopic("orders", { queues: 1 });
  for (const token of ["all", "some", "reader"]) {
    const { status, text } = await server.call(token, "POST", "/v1/topics/ordres/messages", { body: "x" });
    assert.deepEqual([status, text.includes("orders")], [404, token === "reader"], token);
  }
});
