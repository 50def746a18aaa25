import assert from "node:assert/strict";
import { test } from "node:test";
import { checkWritableTopic } from "../../src/api/names.ts";
import {
  isQueueName,
  nameInArn,
  nameInUrl,
  queueNameOf,
  topicOf,
  topicPrefixesOf,
  twinTopicOf,
} from "../../src/sqs/names.ts";

/** Every name of up to four pieces, each of which means something to the mapping. */
function awkwardNames() {
  const pieces = ["", "a", "A", "_", "-", "-1", "--fifo", "--FIFO", "--std", "rmq_sys_", "TBW102", "tbw102"];
  let stems = [""];
  for (let round = 0; round < 4; round++)
    stems = stems.flatMap((stem) => pieces.map((piece) => stem + piece));
  const names = [...new Set(stems)].flatMap((stem) => [stem, `${stem}.fifo`]);
  const longest = ["A".repeat(80), `${"A".repeat(75)}.fifo`, `RMQ_SYS_${"A".repeat(67)}--STD`];
  return [...names.filter(isQueueName), ...longest];
}

test("stores depend on these topic names", () => {
  for (const [name, topic, twin] of [
    ["orders", "orders", "orders--std-0"],
    ["Orders_2-eu", "Orders_2-eu", "Orders_2-eu--std-1"],
    ["orDERS.fifo", "orDERS--fifo", "orDERS--fifo-1o"],
    ["orders--fifo", "orders--fifo--std", "orders--fifo--std-0"],
    ["rmq_sys_x", "_rmq_sys_x", "_rmq_sys_x--std-0"],
    ["_rmq_sys_x", "__rmq_sys_x", "__rmq_sys_x--std-0"],
    ["tbw102", "_tbw102", "tbw102--std-0"],
  ])
    assert.deepEqual([topicOf(name), twinTopicOf(name)], [topic, twin]);
});

test("both topics of a queue are valid, lead back to it, and are found by its prefixes", () => {
  for (const name of awkwardNames()) {
    for (const topic of [topicOf(name), twinTopicOf(name)]) {
      checkWritableTopic(topic);
      assert.equal(queueNameOf(topic), name);
      for (const prefix of ["", name.slice(0, 1), name.slice(0, -2), name])
        assert.ok(
          topicPrefixesOf(prefix).some((start) => topic.startsWith(start)),
          `${prefix} misses ${topic}`,
        );
    }
  }
});

test("a twin differs from every other queue's topics by more than letter case", () => {
  const names = awkwardNames();
  const taken = new Set(names.map((name) => topicOf(name).toLowerCase()));
  for (const name of names) {
    const twin = twinTopicOf(name).toLowerCase();
    assert.ok(!taken.has(twin), name);
    taken.add(twin);
  }
});

test("a topic to which no name leads is no queue", () => {
  const topics = ["a".repeat(81), "a--std", "a--FIFO", "a--std-1", "--fifo", "rmq_sys_x", "%RETRY%a"];
  for (const topic of topics) assert.equal(queueNameOf(topic), undefined, topic);
});

test("a URL and an ARN name their queue, whatever the host, region and account", () => {
  for (const url of ["q.fifo", "http://mq.example/123456789012/q.fifo", "https://mq.example/x/1/q.fifo/"])
    assert.equal(nameInUrl(url), "q.fifo");
  assert.equal(nameInArn("arn:aws-cn:sqs:cn-north-1:123456789012:q.fifo"), "q.fifo");
  for (const arn of ["q", "arn:aws:sns:us-east-1:000000000000:q", "arn:aws:sqs:us-east-1:000000000000:"])
    assert.equal(nameInArn(arn), undefined);
});
