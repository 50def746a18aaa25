/** A real broker that answers SQS on a real socket, and whose clock moves only when a test moves it. */
import { cpSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { nextTurn } from "../../src/runtime/clock.ts";
import { parseSettings } from "../../src/runtime/settings.ts";
import { openBroker } from "../../src/server/open-broker.ts";
import { FOLDER_SETTINGS, folderOpener } from "../../src/server/open-folder.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { scratchDir, until } from "../support/server.ts";
import { waitingPolls } from "../support/waiting.ts";
import { PROTOCOLS, Sqs } from "./support.ts";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export async function startSqs(options = {}) {
  const dir = scratchDir();
  let path = join(dir.path, "store");
  const clock = new ManualClock();
  const clients = Object.fromEntries(PROTOCOLS.map((protocol) => [protocol, new Sqs(undefined, protocol)]));
  const start = async (changes) => {
    const base = { port: 0, sqsPort: 0, flush: "async", segmentSize: "16MiB", cleanPause: 0 };
    const given = { ...base, ...options, ...changes };
    const settings = parseSettings(FOLDER_SETTINGS, given);
    self.mq = await folderOpener(settings, given, (folder) => openBroker(folder, settings, { clock }))(path);
    for (const client of Object.values(clients)) [client.address] = self.mq.sqs;
  };
  const self = {
    ...clients,
    clock,
    mq: undefined,
    /** Jumps, and lets the broker do what has fallen due. */
    async pass(ms) {
      clock.skip(ms);
      clock.fireOverdue();
      await self.mq.services.timers.catchUp();
      do await nextTurn();
      while (self.mq.store.tasks.some(({ running }) => running));
    },
    /** For work that paces itself: lets time pass in steps until the condition holds. */
    passUntil: (condition, stepMs = SECOND) => until(async () => (await condition()) || self.pass(stepMs)),
    /** The clients follow the broker to its new port. */
    async restart(changes = {}, downMs = 0) {
      await self.mq.close();
      clock.skip(downMs);
      await start(changes);
    },
    /** Restarts from the files as they were while it ran, which is what `kill -9` leaves. */
    async crash(downMs = 0) {
      await self.pass(0);
      const left = `${path}-crashed`;
      cpSync(path, left, { recursive: true });
      path = left;
      await self.restart({}, downMs);
    },
    async [Symbol.asyncDispose]() {
      await self.mq.close();
      dir[Symbol.dispose]();
    },
  };
  await start({});
  return self;
}

/** One broker for a file. It gives a `test` that runs once over each protocol, with a client and the broker. */
export function overBothProtocols(options = {}) {
  let broker = null;
  before(async () => {
    broker = await startSqs(options);
  });
  after(() => broker?.[Symbol.asyncDispose]());
  return (title, body) => {
    for (const protocol of PROTOCOLS) {
      test(`${title} (${protocol})`, async () => {
        // Each jump of the clock runs the background tasks, whose work grows with the number of topics.
        for (const { name } of await broker.mq.topics()) await broker.mq.deleteTopic(name);
        await body(broker[protocol], broker);
      });
    }
  };
}

/** Starts a receive, and resolves once it waits in the broker, to a function that gives its answer. */
export async function longPoll(queue, input = { WaitTimeSeconds: 20 }, options = {}) {
  const others = waitingPolls();
  const answer = queue.receive(input, options);
  const poll = { hasEnded: false };
  const end = () => {
    poll.hasEnded = true;
  };
  answer.then(end, end);
  await until(() => poll.hasEnded || waitingPolls() > others);
  if (poll.hasEnded) throw new Error(`The receive did not wait, and gave ${JSON.stringify(await answer)}`);
  // The clock stands still, so a poll that nothing wakes would wait for ever.
  return () => until(() => poll.hasEnded).then(() => answer);
}

/** Sends bodies through a source whose `maxReceiveCount` is 1, and on to its dead-letter queue. */
export async function bury(source, texts) {
  const sent = await source.fill(texts);
  await until(async () => (await source.receive({ VisibilityTimeout: 0 })).length === 0);
  return sent;
}
