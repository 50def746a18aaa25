import assert from "node:assert/strict";
import { test } from "node:test";
import { LastPolls } from "../../src/http/last-polls.ts";
import { PATIENT, startServer } from "../support/server.ts";
import { untilPollWaits } from "../support/waiting.ts";

test("a receive hands back only what an unanswered one of its series leased", PATIENT, async () => {
  await using server = await startServer();
  async function receive(numbers, wait = 0) {
    const answer = await fetch(`${server.url}/v1/topics/t/groups/g/receive`, {
      method: "POST",
      headers: { "keelmq-poll": `a-series.${numbers}` },
      body: JSON.stringify({ wait }),
    });
    return (await answer.json()).messages.map(({ body, attempt }) => `${body} ${attempt}`);
  }
  await server.mq.send("t", "a");
  assert.deepEqual(await receive("1.0"), ["a 1"]);
  assert.deepEqual(await receive("3.0"), ["a 1"], "the first answer was lost");
  assert.deepEqual(await receive("2.0"), [], "an overtaken request changes nothing");
  const waiting = receive("4.3", "5m");
  await untilPollWaits("t");
  assert.deepEqual(await receive("5.3"), []);
  assert.deepEqual(await waiting, [], "a poll that was given up ends");
  assert.equal((await server.mq.group("t", "g")).leased, 1);
});

test("nothing is kept of a receive whose names are too long to be a group's", async () => {
  const polls = new LastPolls();
  const work = { receive: async () => [{ receipt: "r" }], release: assert.fail };
  for (const sent of [2, 1])
    assert.equal((await polls.run("g".repeat(8000), { id: "a-series", sent, answered: 0 }, work)).length, 1);
});
