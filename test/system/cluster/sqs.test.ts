/** SQS on a cluster of three processes. The tests share it, and the last one kills a broker. */
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
  binary,
  bodies,
  numbered,
  PROTOCOLS,
  Refusal,
  redriveTo,
  refused,
  Sqs,
  text,
} from "../../sqs/support.ts";
import { until } from "../../support/server.ts";
import { SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const MessageAttributes = { a: text("b"), raw: binary([0, 255], "Binary.x") };

let cluster = null;
// Before ZooKeeper's own hooks, so that the brokers are gone before it is.
after(() => cluster?.[Symbol.asyncDispose]());
const zookeeper = sharedZooKeeper();
before(async () => {
  cluster = await startCluster(zookeeper.server, { shards: 3, sqsPort: 0, sessionTimeout: "3s" });
}, SLOW);

const addressOf = (broker) => /answers .* on (\S+)/.exec(broker.process.output.stdout)[1];
const clientsOf = (protocol) => cluster.brokers.map((broker) => new Sqs(addressOf(broker), protocol));
const shardOf = ({ MessageId }) => Number.parseInt(MessageId.slice(0, 4), 16);

/** Repeats a call after a 5xx or a broken connection, as SDKs do, each time at the next broker. */
class RetryingSqs extends Sqs {
  addresses = cluster.brokers.map(addressOf);
  retries = 0;

  async call(...args) {
    const { output } = await until(async () => {
      const client = new Sqs(this.addresses[this.retries % this.addresses.length], this.protocol);
      try {
        return { output: await client.call(...args) };
      } catch (error) {
        if (error instanceof assert.AssertionError || (error instanceof Refusal && error.status < 500))
          throw error;
        this.retries++;
        return sleep(50);
      }
    });
    return output;
  }
}

for (const protocol of PROTOCOLS) {
  test(`any broker takes any request (${protocol})`, SLOW, async () => {
    const clients = clientsOf(protocol);
    const prefix = clients[0].newName();
    const names = numbered(3, prefix).map((name) => `${name}.fifo`);
    const shards = new Set();
    for (const name of names) await clients[0].fifo({ VisibilityTimeout: "600" }, name);
    for (const sqs of clients) {
      const { QueueUrls } = await sqs.call("ListQueues", { QueueNamePrefix: prefix });
      assert.deepEqual(
        QueueUrls,
        names.map((name) => sqs.named(name).url),
      );
    }
    await Promise.all(
      names.map(async (name) => {
        const [one, two, three] = clients.map((sqs) => sqs.named(name));
        await two.sqs.fifo({ VisibilityTimeout: "600" }, name);
        await refused(three.sqs.fifo({ VisibilityTimeout: "5" }, name), "QueueNameExists");
        const ids = { MessageGroupId: "a", MessageDeduplicationId: "d" };
        const polled = three.receive({ WaitTimeSeconds: 20 });
        const sent = await one.send("a1", { ...ids, MessageAttributes });
        shards.add(shardOf(sent));
        assert.equal((await two.send("repeat", ids)).MessageId, sent.MessageId);
        const [first] = await polled;
        assert.deepEqual([first.MessageId, first.MessageAttributes], [sent.MessageId, MessageAttributes]);
        await two.fill(["a2", "a3"]);
        assert.deepEqual([await one.take(), await two.counts()], [[], [2, 1, 0]]);
        await one.hide(first, 0);
        const batch = await two.receive();
        assert.deepEqual(bodies(batch), ["a1", "a2", "a3"]);
        for (const [n, queue] of [three, one, two].entries()) await queue.delete(batch[n]);
        assert.deepEqual(await three.counts(), [0, 0, 0]);

        await one.call("TagQueue", { Tags: { one: "1" } });
        await two.call("TagQueue", { Tags: { two: "2" } });
        assert.deepEqual(await three.call("ListQueueTags"), { Tags: { one: "1", two: "2" } });
        await three.set({ MaximumMessageSize: "1024" });
        assert.equal((await one.attributes()).MaximumMessageSize, "1024");
        await one.call("PurgeQueue");
        await refused(two.call("PurgeQueue"), "PurgeQueueInProgress");
        await two.call("DeleteQueue");
        for (const queue of [one, three]) {
          await refused(queue.fill(["a4"]), "QueueDoesNotExist");
          await refused(queue.receive(), "QueueDoesNotExist");
        }
      }),
    );
    assert.equal(shards.size, 3);
    assert.deepEqual(await cluster.broker(1).mq.topics({ prefix }), []);
  });

  test(`a message moves to a dead-letter queue on another shard, and back (${protocol})`, SLOW, async () => {
    const [one, two, three] = clientsOf(protocol);
    const dead = await one.queue();
    const source = await one.queue(redriveTo(dead));
    const sent = await source.send("m", { MessageAttributes });
    const probe = await dead.send("probe");
    assert.notEqual(shardOf(probe), shardOf(sent));
    await dead.delete(await dead.receiveOne());

    await two.named(source.name).receiveOne({ VisibilityTimeout: 0 });
    assert.deepEqual(await three.named(source.name).take(), []);
    const { Attributes, ...moved } = await two.named(dead.name).receiveOne({ VisibilityTimeout: 0 });
    assert.deepEqual([moved.MessageId, moved.MessageAttributes], [sent.MessageId, MessageAttributes]);
    assert.deepEqual(
      [Attributes.ApproximateReceiveCount, Attributes.DeadLetterQueueSourceArn],
      ["2", source.arn],
    );
    assert.deepEqual(await three.named(dead.name).call("ListDeadLetterSourceQueues"), {
      queueUrls: [three.named(source.name).url],
    });

    await three.named(dead.name).startMove();
    await until(async () => (await dead.moveTasks())[0].Status === "COMPLETED");
    assert.deepEqual([await source.take(), await dead.counts()], [["m"], [0, 0, 0]]);
  });
}

test(
  "a task that runs on one broker bars a second on another, and is cancelled on a third",
  SLOW,
  async () => {
    const [one, two, three] = clientsOf("json");
    const dead = await one.queue();
    const destination = await one.queue(redriveTo(dead));
    await dead.fill(numbered(60));
    const input = { DestinationArn: destination.arn, MaxNumberOfMessagesPerSecond: 1 };
    const { TaskHandle } = await dead.startMove(input);
    await refused(two.named(dead.name).startMove(input), "InvalidParameterValueException");
    await three.call("CancelMessageMoveTask", { TaskHandle });
    await until(async () => (await two.named(dead.name).moveTasks())[0].Status === "CANCELLED" || sleep(50));
    const [[left, leased], [moved]] = [await dead.counts(), await destination.counts()];
    assert.ok(left > 0);
    assert.equal(left + leased + moved, 60);
  },
);

test("a fail-over under load keeps FIFO order, ids, handles and dead letters", SLOW, async () => {
  const [sqs, query] = PROTOCOLS.map((protocol) => new RetryingSqs("127.0.0.1", protocol));
  const dead = await sqs.fifo();
  const queue = await sqs.fifo({ VisibilityTimeout: "2", ...redriveTo(dead, 1000) });
  const [sentFirst] = await queue.fill(["h1", "h2"]);
  const held = await queue.receiveOne({ VisibilityTimeout: 600 });
  const attributes = await queue.attributes(["RedrivePolicy", "VisibilityTimeout", "CreatedTimestamp"]);
  // Its dead letters go to the shard that is about to lose its leader.
  const poisoned = await sqs.fifo(redriveTo(queue));
  const [poison] = await poisoned.fill(["p0"]);
  await poisoned.receiveOne({ VisibilityTimeout: 0 });
  assert.notEqual(shardOf(poison), shardOf(sentFirst));

  const sent = { a: [], b: [], p: ["p0"] };
  const seen = { a: [], b: [], p: [] };
  let isSending = true;
  const senders = Object.entries({ a: sqs, b: query }).map(async ([group, client]) => {
    while (isSending) {
      const body = `${group}${sent[group].length}`;
      await client.named(queue.name).fill([body]);
      sent[group].push(body);
    }
  });
  const idOf = new Map();
  const work = async () => {
    const from = query.named(queue.name);
    const messages = await from.receive();
    for (const { Body, MessageId } of messages) {
      if (!idOf.has(Body)) seen[Body[0]].push(Body);
      assert.equal(idOf.get(Body) ?? MessageId, MessageId, `${Body} was stored twice`);
      idOf.set(Body, MessageId);
    }
    const entries = messages.map(({ ReceiptHandle }) => ({ ReceiptHandle }));
    if (entries.length > 0) await from.batch("DeleteMessageBatch", entries);
  };
  const workUntil = (condition) => until(() => work().then(condition));

  try {
    await workUntil(() => seen.a.length >= 10 && seen.b.length >= 10);
    const { leader } = (await cluster.broker(1).mq.cluster()).shards[shardOf(sentFirst)];
    await Promise.all([cluster.broker(leader).kill(), work()]);
    const atKill = { a: sent.a.length, b: sent.b.length };
    assert.deepEqual(await poisoned.take(), []);
    await workUntil(() => seen.a.length >= atKill.a + 10 && seen.b.length >= atKill.b + 10);
  } finally {
    isSending = false;
    await Promise.all(senders);
  }
  await workUntil(async () => {
    await poisoned.take();
    return String(await queue.counts()) === "1,1,0" && seen.p.length > 0;
  });
  assert.deepEqual(seen, sent);
  assert.equal(idOf.get("p0"), poison.MessageId);
  assert.deepEqual(await queue.attributes(Object.keys(attributes)), attributes);
  assert.equal((await queue.fill(["h1"]))[0].MessageId, sentFirst.MessageId);
  await queue.delete(held);
  assert.deepEqual(await queue.take(), ["h2"]);
});
