/** Real brokers, each a process of its own, on a real ZooKeeper. */
import { randomUUID } from "node:crypto";
import { closeSync, existsSync, openSync, readdirSync, readFileSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../../../scripts/serving.ts";
import { ZooKeeper } from "../../../scripts/zookeeper.ts";
import { flagOf } from "../../../src/cli/spelling.ts";
import { connect, open } from "../../../src/index.ts";
import { launch, runCommand, scratchDir, until } from "../../support/server.ts";
import { startLink } from "./link.ts";

/** Each look costs a request to every leader. */
const POLL_MS = 50;
export const TICK_MS = 100;
export const SLOW = { timeout: 110_000 };

/** One ZooKeeper for a file's tests, in which each cluster takes a root of its own. */
export function sharedZooKeeper() {
  const dir = scratchDir();
  const shared = { server: undefined, path: dir.path };
  before(async () => {
    shared.server = await ZooKeeper.start(dir.path, TICK_MS);
  }, SLOW);
  after(async () => {
    await shared.server?.kill();
    dir[Symbol.dispose]();
  });
  return shared;
}

/** A new cluster in this process, with a broker for each replica. They are left on `parts` to be closed. */
export async function openMembers(zookeeper, parts, options) {
  const root = `${zookeeper.address}/test/${randomUUID()}`;
  const settings = { ...options, sessionTimeout: "20s", port: 0, zookeeper: root };
  const members = [];
  while (members.length < options.replicas)
    members.push(parts.use(await open(parts.use(scratchDir()).path, settings)));
  for (const member of members) await until(async () => (await member.status()).writable);
  return members;
}

class TestBroker {
  process = undefined;
  logs = "";

  constructor(cluster, id, { port, url = `http://127.0.0.1:${port}`, settings = {} }) {
    Object.assign(this, { cluster, id, port, url, settings, dir: join(cluster.path, `broker-${id}`) });
    this.mq = connect(this.url, { retryFor: 0, token: cluster.settings.token });
  }

  /** Starts the process, and does not wait for it. */
  launch(settings = {}) {
    const { cluster, inbound, toZooKeeper } = this;
    const all = {
      dir: this.dir,
      port: this.port,
      zookeeper: (toZooKeeper ? `127.0.0.1:${toZooKeeper.port}` : cluster.zookeeper.address) + cluster.root,
      advertise: inbound && `http://127.0.0.1:${inbound.port}`,
      ...cluster.settings,
      ...this.settings,
      ...settings,
    };
    const flags = Object.entries(all).flatMap(([name, value]) =>
      value === undefined || value === false
        ? []
        : value === true
          ? flagOf(name)
          : [flagOf(name), String(value)],
    );
    const started = launch(["serve", ...flags], { command: cluster.commandOf(this.id) });
    this.process = started;
    started.ended.then(({ stderr }) => {
      this.logs += stderr;
      if (this.process === started) this.process = undefined;
    });
    return started;
  }

  async start(settings = {}) {
    await this.launch(settings).printed(/listening/);
  }

  get log() {
    return this.logs + (this.process?.output.stderr ?? "");
  }

  signal(name) {
    this.process.signal(name);
  }

  async stop(signal = "SIGTERM") {
    const { process } = this;
    process?.signal(signal);
    return process?.ended;
  }

  kill() {
    return this.stop("SIGKILL");
  }

  wipe() {
    rmSync(this.dir, { recursive: true });
  }

  shardDir(shard = 0) {
    return shard === 0 ? this.dir : join(this.dir, "shards", String(shard));
  }

  segments(shard = 0) {
    const folder = join(this.shardDir(shard), "commitlog");
    return readdirSync(folder)
      .filter((name) => /^\d{20}$/.test(name))
      .sort()
      .map((name) => ({ base: Number(name), path: join(folder, name) }));
  }

  /** By the offset of each segment that holds anything. */
  readLog(shard = 0) {
    const all = this.segments(shard).map(({ base, path }) => [base, readFileSync(path)]);
    return new Map(all.filter(([, bytes]) => bytes.length > 0 && bytes.readUInt32BE(0) !== 0));
  }

  archiveFiles(shard = 0) {
    const folder = join(this.shardDir(shard), "keelmq/archive");
    return (existsSync(folder) ? readdirSync(folder) : [])
      .sort()
      .map((name) => ({ name, path: join(folder, name) }));
  }

  /** Overwrites the log from where `text` first is. */
  spoil(text, bytes) {
    const { path } = this.segments().find((segment) => readFileSync(segment.path).includes(text));
    const content = readFileSync(path);
    const at = content.indexOf(text);
    const file = openSync(path, "r+");
    writeSync(file, bytes, 0, Math.min(bytes.length, content.length - at), at);
    closeSync(file);
  }
}

/**
 * With `links`, each broker is reached by its peers, and reaches ZooKeeper, through a link that a test can cut.
 * `hostOf` gives a broker's port, and may give its URL and settings of its own.
 */
export async function startCluster(
  zookeeper,
  { brokers = 3, links = false, commandOf = () => undefined, hostOf = onLoopback, ...settings } = {},
) {
  await using parts = new AsyncDisposableStack();
  const all = [];
  const cluster = {
    zookeeper,
    root: `/test/${randomUUID()}`,
    path: parts.use(scratchDir()).path,
    settings: { shards: 1, sessionTimeout: "1500ms", segmentSize: "1MiB", ...settings },
    commandOf,
    brokers: all,
    broker: (id) => all[id - 1],
    /** Makes a broker, and does not start it. */
    async add() {
      const broker = new TestBroker(cluster, all.length + 1, await hostOf(all.length + 1));
      all.push(broker);
      if (links) {
        broker.inbound = owned.use(await startLink(() => broker.port));
        broker.toZooKeeper = owned.use(await startLink(() => zookeeper.port));
      }
      owned.defer(() => broker.kill());
      return broker;
    },
    connect: (options = {}, urls = all.map(({ url }) => url)) =>
      owned.use(connect(urls, { token: settings.token, ...options })),
    /** Waits until a broker's view satisfies `condition`, and gives that view. */
    until: (condition, asked = undefined) =>
      until(async () => {
        const broker = asked ?? all.find(({ process }) => process);
        const info = await broker.mq.cluster().catch(() => undefined);
        const holds = info?.zookeeper === "connected" && info.shards.length > 0;
        return holds && (await condition(info, broker)) ? info : sleep(POLL_MS);
      }).catch((error) => {
        throw new Error(`Gave up waiting for ${condition}\n${cluster.logs}`, { cause: error });
      }),
    /** Waits until every copy is in sync and has all of its leader's log. */
    settled: (asked = undefined) =>
      // A leader that is still opening has more to write, though its followers may be level.
      cluster.until(
        async (info, { mq }) => isLevel(info) && (await mq.status()).writable && isLevel(await mq.cluster()),
        asked,
      ),
    get logs() {
      const lines = all.flatMap(({ id, log }) =>
        log
          .split("\n")
          .filter(Boolean)
          .map((line) => `${line} <${id}>`),
      );
      return lines.sort().slice(-150).join("\n");
    },
    [Symbol.asyncDispose]: () => owned.disposeAsync(),
  };
  const owned = parts.move();
  try {
    // One by one, so that their ids are in this order.
    for (let count = 0; count < brokers; count++) await (await cluster.add()).start();
    if (brokers >= (settings.replicas ?? 3)) await cluster.settled();
  } catch (error) {
    await owned.disposeAsync();
    throw error;
  }
  return cluster;
}

function isLevel({ shards, settings }) {
  return (
    shards.length === settings.shards &&
    shards.every(
      ({ leader, replicas, inSync, lag, movingTo }) =>
        leader !== null &&
        !movingTo &&
        inSync.length === replicas.length &&
        lag?.length === replicas.length - 1 &&
        lag.every(({ bytes }) => bytes === 0),
    )
  );
}

/** The port is below the range from which the system hands ports out, so that nothing takes it while its broker is down. */
export async function onLoopback() {
  for (;;) {
    const port = await freePort(10_000 + Math.floor(Math.random() * 20_000)).catch(() => undefined);
    if (port) return { port };
  }
}

export function commandLine({ brokers }) {
  return async (...args) => {
    const { code, stdout, stderr } = await runCommand(args, {
      env: { KEELMQ_URL: brokers.map(({ url }) => url).join() },
    });
    return code === 0 ? stdout : `exit ${code}: ${stderr}`;
  };
}

export async function readAll(mq, topic) {
  const messages = [];
  for (let page = { nextOffset: undefined, maxOffset: 1 }; !(page.nextOffset >= page.maxOffset); ) {
    page = await mq.read(topic, { offset: page.nextOffset, limit: 1000 });
    messages.push(...page.messages);
  }
  return messages;
}

export const bodiesOf = async (mq, topic) => (await readAll(mq, topic)).map((message) => message.text());

/** How the copies of a shard differ, if they do. One may have deleted a trimmed segment before another. */
export function differenceIn(brokers, shard = 0) {
  try {
    return differenceInLogs(brokers, shard) ?? differenceInArchives(brokers, shard);
  } catch (error) {
    if (error.code !== "ENOENT") throw error;
    return `${error.path} was deleted during the comparison`;
  }
}

function differenceInArchives(brokers, shard) {
  const archives = brokers.map(
    (broker) => new Map(broker.archiveFiles(shard).map(({ name, path }) => [name, readFileSync(path)])),
  );
  for (const name of new Set(archives.flatMap((files) => [...files.keys()]))) {
    const odd = archives.findIndex((files) => !files.get(name)?.equals(archives[0].get(name)));
    if (odd !== -1) return `archive file ${name} of shard ${shard} differs on broker ${brokers[odd].id}`;
  }
  return undefined;
}

function differenceInLogs(brokers, shard) {
  const logs = brokers.map((broker) => broker.readLog(shard));
  const start = Math.max(...logs.map((log) => Math.min(...log.keys())));
  const bases = new Set(logs.flatMap((log) => [...log.keys()]).filter((base) => base >= start));
  if (bases.size === 0) return "a copy is empty";
  for (const base of bases) {
    const odd = logs.findIndex((log) => !log.get(base)?.equals(logs[0].get(base) ?? Buffer.alloc(0)));
    if (odd !== -1) return `segment ${base} of shard ${shard} differs on broker ${brokers[odd].id}`;
  }
  return undefined;
}

/** Buries the log of a lone shard under messages that expire at once, and cleans until all that it had is retired. */
export async function retireLog(mq) {
  await mq.putTopic("filler", { retention: 1 });
  const { positions, segments } = await mq.status();
  await until(async () => {
    for (let count = 0; count < 5; count++) await mq.send("filler", "f".repeat(segments.size / 5));
    await mq.clean();
    return (await mq.status()).positions.start >= positions.written;
  });
}
