/** AWS's own clients, and two frameworks on them, unmodified, against the compiled keelmq with keys on. */
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { connect } from "../../../src/index.ts";
import { scratchDir, until } from "../../support/server.ts";
import { awscliTour } from "./awscli.ts";
import { expectedTour } from "./expected.ts";
import { go, java, javascript, python } from "./programs.ts";
import { runClient, SLOW, serveSqs, startCelery } from "./support.ts";

const cleanUp = new AsyncDisposableStack();
after(() => cleanUp.disposeAsync());

const checks = new Map();
let outcomes = null;

/** Most of the time goes in waiting, so the first test starts the checks of all, side by side on one broker. */
function sideBySide(title, check) {
  checks.set(title, check);
  test(title, SLOW, async () => {
    outcomes ??= startChecks();
    await (await outcomes).get(title);
  });
}

async function startChecks() {
  const server = cleanUp.use(await serveSqs(cleanUp.use(scratchDir()).path));
  const started = new Map([...checks].map(([title, check]) => [title, check(server)]));
  // A failure belongs to the test that awaits it.
  Promise.allSettled(started.values());
  return started;
}

/** Asks over HTTP, where a queue is a topic with the group `sqs`. */
async function untilAllDeleted(server, queue) {
  await using mq = connect(server.url);
  await until(async () => (await mq.group(queue, "sqs")).lag === 0);
}

const SDKS = {
  boto3: () => python("-m", "tour"),
  javascript: () => javascript("tour.js"),
  java,
  go,
};

for (const [name, command] of Object.entries(SDKS)) {
  sideBySide(`the SDK for ${name} makes the tour`, async ({ sqsPort }) => {
    assert.deepEqual((await runClient(command(), sqsPort)).trim().split("\n"), expectedTour(name));
  });
}

sideBySide("Debian's awscli makes the tour, in the Query protocol", async ({ sqsPort }) => {
  assert.deepEqual(await awscliTour(sqsPort), expectedTour("awscli"));
});

sideBySide("boto3 calls every other action that it knows, and presigns a send", async ({ sqsPort }) => {
  assert.deepEqual(JSON.parse(await runClient(python("-m", "administer"), sqsPort)), []);
});

sideBySide(
  "sqs-consumer handles each message, beats for a slow one and frees one that fails",
  async (server) => {
    const { deliveries, errors } = JSON.parse(await runClient(javascript("consumer.js"), server.sqsPort));
    const quick = Array.from({ length: 23 }, (_, index) => `quick ${index}: 1`);
    assert.deepEqual(deliveries.sort(), ["fails once: 1", "fails once: 2", "slow: 1", ...quick].sort());
    assert.deepEqual(errors, ["Unexpected message handler failure: not yet"]);
    await untilAllDeleted(server, "sqs-consumer");
  },
);

sideBySide("Celery runs a task after its countdown, and again after its retry", async (server) => {
  await using worker = startCelery(server.sqsPort);
  await worker.printed(/\[tasks\]/);
  const sentAt = Number(await runClient(python("-m", "tasks"), server.sqsPort));
  const [, first, second] = await worker.printed(/attempt 0 at (\S+)\nattempt 1 at (\S+)\nsum 5\n/);
  assert.ok(first - sentAt >= 2 && second - first >= 1, `Sent at ${sentAt}, run at ${first} and ${second}`);
  await untilAllDeleted(server, "celery");
  assert.equal(worker.output.stdout.match(/^attempt/gm).length, 2);
  assert.doesNotMatch(worker.output.stderr, /ERROR|CRITICAL|Traceback/);
});
