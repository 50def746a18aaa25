/** What must not grow with the work that waits. Each row runs the executable on a large backlog, and on a small one. */
import { deepStrictEqual, ok, strictEqual } from "node:assert";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createConnection } from "node:net";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { scriptCommand } from "../../scripts/project.ts";
import { connect } from "../../src/client/index.ts";
import { BACKLOG, backlogMessage } from "../backlog-messages.ts";
import { Driver } from "../driver.ts";
import type { Contender, Role, Row } from "../row.ts";
import { serveKeelmq } from "../servers.ts";
import { anonymousMib, percentOfCore } from "../usage.ts";

const MESSAGES_PER_TIMER = 10;
const PAGE = 1000;
const MESSAGES_TOUCHED = 20_000;
/** Just short of the 200,000 records that bring on a checkpoint: the most that a restart has to read. */
const MESSAGES_BEFORE_KILL = 195_000;
const NEAR_TIMERS = 2000;
const NEAR_TIMERS_LEAD_MS = 500;
const POLLS = 1000;
const SETTLE_MS = 2000;
const IDLE_MS = 2000;

/** `scaled` shrinks a count or a time for a quick run. */
type Figure = (dir: string, scaled: (count: number) => number) => Promise<number>;

const built = new Set<string>();

function startDriver(dir: string): Promise<Driver> {
  return Driver.start(scriptCommand("bun", "bench/backlog-driver.ts", dir));
}

/** The stores lie beside the rows' own folders, so that they last until the run ends. */
async function sharedStore(parent: string, messages: number): Promise<string> {
  const dir = join(parent, `backlog-${messages}`);
  if (built.has(dir)) return dir;
  await using driver = await startDriver(dir);
  await driver.ask("timers", messages / MESSAGES_PER_TIMER);
  await driver.ask("fill", messages);
  await driver.ask("reopen");
  built.add(dir);
  return dir;
}

/** After repeating keys drawn from the whole backlog, and delivering its oldest messages to a new group. */
const anonymousMemory: Figure = async (dir, scaled) => {
  await using server = await serveKeelmq(dir);
  await using mq = connect(server.url);
  const { lag } = await mq.group(BACKLOG.topic, BACKLOG.group);
  ok((await mq.status()).held.delayed >= lag / MESSAGES_PER_TIMER);
  const group = randomUUID();
  const length = scaled(PAGE);
  for (let done = 0; done < MESSAGES_TOUCHED; done += PAGE) {
    const offsets = Array.from({ length }, () => Math.floor(Math.random() * lag));
    const answers = await mq.sendBatch(BACKLOG.topic, offsets.map(backlogMessage));
    deepStrictEqual(
      answers.map(({ offset }) => offset),
      offsets,
    );
    const { messages } = await mq.receive(BACKLOG.topic, group, { max: length });
    await mq.settle(BACKLOG.topic, group, { ack: messages.map(({ receipt }) => receipt) });
  }
  return anonymousMib(server.pid);
};

/** From each timer's due time until a reader in another process has its message. One falls due each millisecond. */
const timerLateness: Figure = async (dir, scaled) => {
  await using server = await serveKeelmq(dir);
  await using mq = connect(server.url);
  const topic = randomUUID();
  const firstMs = Date.now() + NEAR_TIMERS_LEAD_MS;
  const timers = Array.from({ length: scaled(NEAR_TIMERS) }, (_, n) => ({
    body: firstMs + n,
    at: firstMs + n,
  }));
  await mq.sendBatch(topic, timers);
  const lateness: number[] = [];
  while (lateness.length < timers.length) {
    const { messages } = await mq.read(topic, { offset: lateness.length, limit: PAGE, wait: "10s" });
    const nowMs = Date.now();
    ok(messages.length > 0, "A timer did not fire");
    for (const message of messages) lateness.push(nowMs - message.json<number>());
  }
  lateness.sort((a, b) => a - b);
  ok((lateness[0] as number) >= 0, "A timer fired early");
  return lateness[Math.floor(lateness.length * 0.99)] as number;
};

/** On a socket of its own, because Bun's `fetch` keeps at most 256 requests under way. */
async function openPoll(url: string, topic: string): Promise<{ answer: Promise<string> }> {
  const { hostname, host, port } = new URL(url);
  const body = JSON.stringify({ wait: "60s" });
  const socket = createConnection(Number(port), hostname);
  await once(socket, "connect");
  socket.write(
    `POST /v1/topics/${topic}/groups/idle/receive HTTP/1.1\r\nHost: ${host}\r\nConnection: close\r\n` +
      `Content-Type: application/json\r\nContent-Length: ${body.length}\r\n\r\n${body}`,
  );
  return { answer: text(socket) };
}

const idlePolls: Figure = async (dir, scaled) => {
  await using server = await serveKeelmq(dir);
  await using mq = connect(server.url);
  const topic = randomUUID();
  await mq.putGroup(topic, "idle");
  const answers: Promise<string>[] = [];
  while (answers.length < scaled(POLLS)) answers.push((await openPoll(server.url, topic)).answer);
  await sleep(scaled(SETTLE_MS));
  const percent = await percentOfCore(server.pid, scaled(IDLE_MS));
  await mq.sendBatch(
    topic,
    answers.map(() => ({ body: "wake" })),
  );
  for (const answer of await Promise.all(answers)) ok(answer.includes('"wake"'), answer);
  return percent;
};

async function fillAndKill(dir: string, messages: number): Promise<number> {
  await using driver = await startDriver(dir);
  await driver.ask("reopen");
  return await driver.ask("fill", messages);
}

const restartAfterKill: Figure = async (dir, scaled) => {
  const acknowledged = await fillAndKill(dir, scaled(MESSAGES_BEFORE_KILL));
  await using server = await serveKeelmq(dir);
  await using mq = connect(server.url);
  const [repeat] = await mq.sendBatch(BACKLOG.topic, [backlogMessage(acknowledged - 1)]);
  strictEqual(repeat?.offset, acknowledged - 1);
  strictEqual((await mq.group(BACKLOG.topic, BACKLOG.group)).lag, acknowledged);
  return server.readyMs;
};

function row(name: string, unit: string, figure: Figure, most: number): Row {
  const contender = (name: string, messages: number, role: Role): Contender => ({
    name,
    role,
    async start(own, quick) {
      const dir = await sharedStore(dirname(own), quick ? messages / 1000 : messages);
      const scaled = (count: number): number => (quick ? count / 100 : count);
      return { round: () => figure(dir, scaled), async [Symbol.asyncDispose](): Promise<void> {} };
    },
  });
  const contenders = [
    contender("100,000 messages and keys, 10,000 timers", 100_000, "peer"),
    contender("10 million messages and keys, a million timers", 10_000_000, "subject"),
  ];
  const targets = [{ contender: "10 million", figure: most }];
  return { name: `backlog/${name}`, unit, better: "lower", contenders, targets };
}

/** The restarts come last, since each of their rounds adds to the backlog. */
export const BACKLOG_ROWS: readonly Row[] = [
  row("anonymous-memory", "MiB", anonymousMemory, 256),
  row("timer-lateness-p99", "ms", timerLateness, 50),
  row("thousand-idle-polls", "% of a core", idlePolls, 1),
  row("restart-after-kill", "ms", restartAfterKill, 2000),
];
