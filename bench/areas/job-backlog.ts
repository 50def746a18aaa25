/** What a backlog must not cost a job: its priority, its state, its tenant's turn, memory and an idle core. */
import { strictEqual } from "node:assert";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type Delivery, type Keelmq } from "../../src/client/index.ts";
import type { Bar, Contender, Role, Row } from "../row.ts";
import { serveKeelmq } from "../servers.ts";
import { shared } from "../shared.ts";
import { anonymousMib, percentOfCore } from "../usage.ts";

const BATCH = 1000;
const BODY = JSON.stringify({ padding: "x".repeat(100) });
const TENANTS = 100;
/** The flood is a tenth of the backlog, in a topic of its own. */
const FLOOD_SHARE = 1 / 10;
const TRIES = 200;
const JOBS_WORKED = 20_000;
const SCHEDULES = 10_000;
const LIMITED_GROUPS = 100;
/** Long enough for the garbage of the setting up to be collected. */
const SETTLE_MS = 10_000;
const IDLE_MS = 5000;
const LIMITS = { perKey: 4, maxLeased: 1000, rate: { max: 100_000, per: "1s" } };

interface Backlog {
  readonly dir: string;
  /** Of waiting jobs, spread over the whole backlog. */
  readonly ids: readonly string[];
}

interface Scene extends Backlog {
  readonly mq: Keelmq;
  readonly pid: number;
  /** Shrinks a count or a time for a quick run. */
  scaled(count: number): number;
}

type Figure = (scene: Scene) => Promise<number>;

function backlogOf(jobs: number): (beside: string, quick: boolean) => Promise<Backlog> {
  return shared(async (dir, quick) => {
    await using server = await serveKeelmq(dir);
    await using mq = connect(server.url);
    const count = quick ? jobs / 100 : jobs;
    const ids: string[] = [];
    const batchOf = (keyOf: (n: number) => string) =>
      Array.from({ length: BATCH }, (_, n) => ({ body: BODY, orderKey: keyOf(n) }));
    const [mixed, flood] = [batchOf((n) => `tenant-${n % TENANTS}`), batchOf(() => "flooder")];
    for (let sent = 0; sent < count; sent += BATCH)
      ids.push((await mq.sendBatch("jobs", mixed))[sent % 997]?.id as string);
    for (let sent = 0; sent < count * FLOOD_SHARE; sent += BATCH) await mq.sendBatch("flood", flood);
    return { dir, ids };
  });
}

async function medianMs(count: number, work: (index: number) => Promise<number>): Promise<number> {
  const times: number[] = [];
  while (times.length < count) times.push(await work(times.length));
  return times.sort((a, b) => a - b)[count >> 1] as number;
}

async function timed(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return performance.now() - startMs;
}

/** Every round leaves its urgent jobs in the topic, so this takes those first. */
async function newGroup(mq: Keelmq): Promise<string> {
  const group = randomUUID();
  await mq.putGroup("jobs", group);
  for (let isUrgent = true; isUrgent; ) {
    const { messages } = await mq.receive("jobs", group, { max: BATCH });
    await mq.settle("jobs", group, { ack: messages.map(({ receipt }) => receipt) });
    isUrgent = messages.at(-1)?.priority !== undefined;
  }
  return group;
}

/** How long the receive takes that follows its send. It fails unless that gives this job. */
const urgentJob: Figure = async ({ mq, scaled }) => {
  const group = await newGroup(mq);
  return medianMs(scaled(TRIES), async () => {
    const { id } = await mq.send("jobs", BODY, { priority: 9 });
    const startMs = performance.now();
    const [next] = (await mq.receive("jobs", group)).messages;
    const tookMs = performance.now() - startMs;
    strictEqual(next?.id, id);
    await mq.settle("jobs", group, { ack: [next.receipt] });
    return tookMs;
  });
};

/** The slower of two medians: of jobs anywhere in the backlog, and of jobs that are done and have a result. */
const jobState: Figure = async ({ mq, ids, scaled }) => {
  const group = await newGroup(mq);
  const { messages } = await mq.receive("jobs", group, { max: TENANTS });
  await mq.settle("jobs", group, { ack: messages.map(({ receipt, id }) => ({ receipt, result: id })) });
  const waiting = await medianMs(scaled(10 * TRIES), () =>
    timed(async () => {
      const id = ids[Math.floor(Math.random() * ids.length)] as string;
      strictEqual((await mq.job("jobs", group, id)).id, id);
    }),
  );
  const done = await medianMs(scaled(10 * TRIES), (index) => {
    const { id } = messages[index % messages.length] as Delivery;
    return timed(async () => strictEqual((await mq.job("jobs", group, id)).result, id));
  });
  return Math.max(waiting, done);
};

/** Starts a worker on the flood, and gives a way to time another tenant's job from its send to its start. */
async function floodedWorker(mq: Keelmq): Promise<{ wait(): Promise<number> } & AsyncDisposable> {
  let [awaited, started] = ["", Promise.withResolvers<void>()];
  const handler = ({ orderKey }: Delivery): void => void (orderKey === awaited && started.resolve());
  const group = randomUUID();
  const worker = mq.consume("flood", group, handler, {
    concurrency: 8,
    perKey: 4,
    rate: { max: 1000, per: "1s" },
  });
  return {
    wait() {
      [awaited, started] = [randomUUID(), Promise.withResolvers<void>()];
      return timed(() => Promise.all([mq.send("flood", BODY, { orderKey: awaited }), started.promise]));
    },
    [Symbol.asyncDispose]: () => worker.stop().then(() => mq.deleteGroup("flood", group)),
  };
}

const firstBehindFlood: Figure = async ({ mq }) => {
  await using worker = await floodedWorker(mq);
  return await worker.wait();
};

const laterBehindFlood: Figure = async ({ mq, scaled }) => {
  await using worker = await floodedWorker(mq);
  await worker.wait();
  return await medianMs(scaled(TRIES), worker.wait);
};

/** Once a group with limits has passed the whole backlog, and has worked on some with results. */
const memory: Figure = async ({ mq, pid, scaled }) => {
  const group = randomUUID();
  await mq.putGroup("jobs", group, LIMITS);
  const { id: lastId } = await mq.send("jobs", BODY, { orderKey: group });
  for (let [worked, hasLast] = [0, false]; worked < scaled(JOBS_WORKED) || !hasLast; ) {
    const { messages } = await mq.receive("jobs", group, {
      max: worked < scaled(JOBS_WORKED) ? BATCH : 1,
      wait: "1s",
    });
    await mq.settle("jobs", group, { ack: messages.map(({ receipt }) => ({ receipt, result: worked })) });
    worked += messages.length;
    hasLast ||= messages.some(({ id }) => id === lastId);
  }
  const mib = anonymousMib(pid);
  await mq.deleteGroup("jobs", group);
  return mib;
};

/** Each group has a receiver waiting, and is held by its `maxLeased`, its `rate` or the flooding key's rate. */
const idleCore: Figure = async ({ mq, pid, scaled }) => {
  const hourly = { max: 1, per: "1h" };
  const limits = [{ maxLeased: 1 }, { rate: hourly }, { keyRate: hourly }];
  const topic = randomUUID();
  await mq.sendBatch(
    topic,
    Array.from({ length: BATCH }, () => ({ body: BODY, orderKey: "flooder" })),
  );
  for (let made = 0; made < scaled(SCHEDULES); made += 100) {
    const put = (n: number) =>
      mq.putSchedule(topic, `s${made + n}`, {
        cron: `${n % 60} 2 29 2 *`,
        zone: "Europe/Berlin",
        body: BODY,
      });
    await Promise.all(Array.from({ length: 100 }, (_, n) => put(n)));
  }
  const polls: Promise<{ messages: Delivery[] }>[] = [];
  for (let index = 0; index < scaled(LIMITED_GROUPS); index++) {
    await mq.putGroup(topic, `g${index}`, { ...limits[index % limits.length], lease: "1h" });
    strictEqual((await mq.receive(topic, `g${index}`, { max: 10 })).messages.length, 1);
  }
  while (polls.length < scaled(LIMITED_GROUPS))
    polls.push(mq.receive(topic, `g${polls.length}`, { wait: scaled(SETTLE_MS + IDLE_MS) + 500 }));
  await sleep(scaled(SETTLE_MS));
  const percent = await percentOfCore(pid, scaled(IDLE_MS));
  for (const { messages } of await Promise.all(polls)) strictEqual(messages.length, 0);
  await mq.deleteTopic(topic);
  return percent;
};

const SMALL = backlogOf(100_000);
const LARGE = backlogOf(10_000_000);

function row(name: string, unit: string, figure: Figure, bar: Bar): Row {
  const contender = (name: string, backlogIn: typeof SMALL, role: Role): Contender => ({
    name,
    role,
    async start(own, quick) {
      const backlog = await backlogIn(own, quick);
      const scaled = (count: number): number => (quick ? Math.ceil(count / 100) : count);
      return {
        async round(): Promise<number> {
          await using server = await serveKeelmq(backlog.dir);
          await using mq = connect(server.url);
          return await figure({ ...backlog, mq, pid: server.pid, scaled });
        },
        async [Symbol.asyncDispose](): Promise<void> {},
      };
    },
  });
  const contenders = [
    contender("100,000 waiting, a flood of 10,000", SMALL, "peer"),
    contender("10 million waiting, a flood of a million", LARGE, "subject"),
  ];
  return {
    name: `job-backlog/${name}`,
    unit,
    better: "lower",
    contenders,
    targets: [{ contender: "10 million", ...bar }],
  };
}

export const JOB_BACKLOG_ROWS: readonly Row[] = [
  row("priority-9-goes-next", "ms", urgentJob, { times: 1.5 }),
  row("state", "ms", jobState, { figure: 1 }),
  row("behind-flood/first", "ms", firstBehindFlood, { figure: 2000 }),
  row("behind-flood/later", "ms", laterBehindFlood, { figure: 20 }),
  row("anonymous-memory", "MiB", memory, { times: 1.25 }),
  row("idle-at-limits", "% of a core", idleCore, { figure: 1 }),
];
