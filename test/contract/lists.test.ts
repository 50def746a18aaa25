import assert from "node:assert/strict";
import { contract, refused } from "./suite.ts";

const names = (topics) => topics.map((topic) => topic.name);
const paths = (groups) => groups.map((group) => `${group.topic}/${group.name}`);

contract("topics are listed by prefix, and in pages", async (mq) => {
  for (const name of ["b", "a-2", "c", "a", "a-1", "Z"]) await mq.send(name, "x");
  assert.deepEqual(names(await mq.topics()), ["Z", "a", "a-1", "a-2", "b", "c"]);
  assert.deepEqual(names(await mq.topics({ limit: 2 })), ["Z", "a"]);
  assert.deepEqual(names(await mq.topics({ after: "a", limit: 3 })), ["a-1", "a-2", "b"]);
  assert.deepEqual(names(await mq.topics({ prefix: "a", after: "a-1" })), ["a-2"]);
  assert.deepEqual(names(await mq.topics({ after: "bygone" })), ["c"]);
  assert.deepEqual(await mq.topics({ prefix: "a&limit=1 #" }), []);
});

contract("groups are sorted by topic and then by name, and pages lose none", async (mq) => {
  const all = ["a/x", "a/x-1", "a/y", "a-b/w", "b/a"];
  for (const path of all.toReversed()) await mq.putGroup(...path.split("/"));
  assert.deepEqual(paths(await mq.groups()), all);
  for (const [index, after] of all.entries())
    assert.deepEqual(paths(await mq.groups(undefined, { after, limit: 2 })), all.slice(index + 1, index + 3));
  assert.deepEqual(paths(await mq.groups(undefined, { prefix: "a" })), all.slice(0, 4));
  assert.deepEqual(paths(await mq.groups(undefined, { prefix: "a/x" })), ["a/x", "a/x-1"]);
});

contract("within a topic, a group goes by its own name or by its path", async (mq) => {
  for (const path of ["a/x", "a/x-1", "a/y", "b/x"]) await mq.putGroup(...path.split("/"));
  for (const name of ["x", "a/x"]) {
    assert.deepEqual(paths(await mq.groups("a", { prefix: name })), ["a/x", "a/x-1"]);
    assert.deepEqual(paths(await mq.groups("a", { after: name, limit: 1 })), ["a/x-1"]);
  }
});

contract("a list refuses a bad limit and a misspelt option", async (mq) => {
  for (const list of [(options) => mq.topics(options), (options) => mq.groups(undefined, options)]) {
    for (const limit of [0, -1, 1.5]) await refused(list({ limit }), "invalid_request", /limit/);
    await refused(list({ prefx: "a" }), "invalid_request", /nearest is prefix/);
    await refused(list(null), "invalid_request", /options/);
  }
});
