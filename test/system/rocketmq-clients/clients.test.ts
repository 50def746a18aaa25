/** RocketMQ's own clients, unmodified, against RocketMQ and against the compiled keelmq. */
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { runCommand } from "../../support/server.ts";
import { newSite, SHORT_DELAYS, startKeelmq, startRocketmq } from "./brokers.ts";
import { DIFFERENCES, EXPECTED } from "./expected.ts";
import { startDriver } from "./programs.ts";

/** The first run fetches and builds the clients. */
const SLOW = { timeout: 480_000 };
const CLIENTS = Object.keys(EXPECTED);
/** The Go client finds a restarted broker only with its next heartbeat, which is fixed at 30 s. */
const MOVING_CLIENTS = CLIENTS.filter((client) => client.startsWith("Java"));

const cleanUp = new AsyncDisposableStack();
after(() => cleanUp.disposeAsync());

async function askEach(drivers, clients, request) {
  const answers = clients.map(async (client) => [client, await drivers[client].ask(request)]);
  return Object.fromEntries(await Promise.all(answers));
}

/** The clients serve one broker at a time, but the next may start while `previous` runs. */
async function runScenarios(drivers, start, previous = undefined) {
  const site = cleanUp.use(await newSite({ hasAcl: true, delayLevels: SHORT_DELAYS }));
  await using _broker = cleanUp.use(await start(site));
  await Promise.allSettled([previous]);
  return await askEach(drivers, CLIENTS, { do: "scenarios", ...site.contact });
}

async function moveThereAndBack(drivers) {
  const site = cleanUp.use(await newSite());
  const ask = (request) => askEach(drivers, MOVING_CLIENTS, request);
  // RocketMQ drops held pulls as it stops, and the 4.9 client would wait 30 s for each.
  const shortPolls = { longPollingEnable: false, shortPollingTimeMills: 100 };
  let broker = cleanUp.use(await startRocketmq(site, shortPolls));
  for (const joined of Object.values(await ask({ do: "join", ...site.contact }))) assert.equal(joined, true);

  const move = async (leg, delayLevel, startNext) => {
    const left = await ask({ do: "leave-work", leg, delayLevel });
    await broker.stop();
    const stoppedAt = Date.now();
    broker = cleanUp.use(await startNext());
    return { left, finished: await ask({ do: "finish-work", leg, stoppedAt }) };
  };
  // The delay and the retry must outlast a stop: 30 s for RocketMQ's, and 10 s for keelmq's.
  const there = await move("there", 4, () => startKeelmq(site));
  const back = await move("back", 3, async () => {
    const { code, stdout, stderr } = await runCommand(["handover", "--dir", site.store, "--json"]);
    assert.equal(code, 0, stderr);
    return startRocketmq(site, { ...shortPolls, ...JSON.parse(stdout).settings });
  });
  return { there, back };
}

/** Most of the time goes in waiting for delays and polls, so the first test starts the work of all. */
let started = null;
function work() {
  if (started) return started;
  const drivers = Object.fromEntries(CLIENTS.map((client) => [client, cleanUp.use(startDriver(client))]));
  const keelmq = runScenarios(drivers, startKeelmq);
  const rocketmq = runScenarios(drivers, startRocketmq, keelmq);
  started = { rocketmq, keelmq, move: moveThereAndBack(drivers) };
  // A failure belongs to the tests that await it.
  Promise.allSettled(Object.values(started));
  return started;
}

for (const [client, expected] of Object.entries(EXPECTED)) {
  test(`${client} runs the scenarios that are expected of it`, SLOW, async () => {
    const outcomes = (await work().rocketmq)[client];
    assert.deepEqual(Object.keys(outcomes).sort(), Object.keys(expected).sort(), outcomes.error);
  });

  for (const [scenario, outcome] of Object.entries(expected)) {
    const title = `${client}: ${scenario}`;
    test(title, SLOW, async () => {
      const [rocketmq, keelmq] = await Promise.all([work().rocketmq, work().keelmq]);
      assert.deepEqual(
        { rocketmq: rocketmq[client][scenario], keelmq: keelmq[client][scenario] },
        { rocketmq: outcome, keelmq: outcome, ...DIFFERENCES[title] },
      );
    });
  }
}

const LEGS = { there: "keelmq takes over from RocketMQ", back: "RocketMQ takes over again" };
const WORK = ["backlog 1", "backlog 2", "backlog 3", "delayed", "open", "retry"];

for (const [leg, title] of Object.entries(LEGS)) {
  for (const client of MOVING_CLIENTS) {
    test(`${client} runs on and loses nothing as ${title}`, SLOW, async () => {
      const { left, finished } = (await work().move)[leg];
      assert.deepEqual(
        left[client],
        WORK.map((piece) => `${leg} ${piece}`),
      );
      assert.deepEqual(finished[client], {
        changedIds: [],
        releasedByNewBroker: { delayed: true, open: true, retry: true },
        early: false,
        retry: { failures: 1, underOwnTopic: true },
        idleGroupKeptItsOffset: true,
      });
    });
  }
}
