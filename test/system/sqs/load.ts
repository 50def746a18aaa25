/** Runs python/load.py, and judges what it saw. */
import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { python } from "./programs.ts";
import { startClient } from "./support.ts";

export function startLoad(port, env = {}) {
  const program = startClient(python("-m", "load"), port, env);
  const lines = createInterface({ input: program.child.stdout })[Symbol.asyncIterator]();
  const answer = async () => {
    const { value } = await lines.next();
    return value === undefined ? assert.fail((await program.ended).stderr) : JSON.parse(value);
  };
  return {
    /** Resolves once every sender and consumer has got further, to the number of boto3's retries so far. */
    async progress() {
      program.child.stdin.write("\n");
      return (await answer()).retries;
    },
    /** Empties the queues, and gives the history of each. */
    finish() {
      program.child.stdin.end();
      return answer();
    },
    [Symbol.asyncDispose]: program[Symbol.asyncDispose],
  };
}

export function assertKept(queues) {
  assert.deepEqual(
    queues.map(({ name }) => name),
    ["plain", "ordered.fifo", "waiting"],
  );
  for (const queue of queues) {
    assertNoneLost(queue);
    assertNoneCameBack(queue);
    if (queue.name.endsWith(".fifo")) assertOnceInOrder(queue);
  }
}

function assertNoneLost({ name, sent, received }) {
  assert.ok(sent.length > 0, `Nothing was sent to ${name}`);
  const bodiesById = new Map(received.map(({ id, body }) => [id, body]));
  const lost = sent.filter(({ id, body }) => bodiesById.get(id) !== body);
  assert.deepEqual(lost, [], `${name} lost messages that it had acknowledged`);
  const bodies = new Set(sent.map(({ body }) => body));
  const invented = received.filter(({ body }) => !bodies.has(body));
  assert.deepEqual(invented, [], `${name} gave messages that nobody sent`);
}

function assertNoneCameBack({ name, received, deleted }) {
  const firstDeletedAt = new Map(deleted.toReversed().map(({ id, at }) => [id, at]));
  const back = received.filter(({ id, askedAt }) => askedAt > firstDeletedAt.get(id));
  assert.deepEqual(back, [], `${name} gave messages after it had acknowledged their deletion`);
}

/** A message may be delivered again, but a repeated send must not make a second one, with an id of its own. */
function assertOnceInOrder({ sent, received }) {
  const firstDeliveries = new Map(received.map(({ id, body }) => [id, body])).values();
  const byGroup = (bodies) => Object.groupBy(bodies, (body) => body.split(":")[0]);
  assert.deepEqual(byGroup(firstDeliveries), byGroup(sent.map(({ body }) => body)));
}
