/** The brokers of the network rows: how each is installed, set up and started, with its client. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { javaCommand } from "../scripts/java.ts";
import { CACHE, type Command, run, scriptCommand } from "../scripts/project.ts";
import { freePort } from "../scripts/serving.ts";
import { connect } from "../src/client/index.ts";
import { MIB } from "../src/runtime/units.ts";
import { ROCKETMQ_VERSION } from "./rocketmq.ts";
import { need, type Server, serve, serveKeelmq, serveRedis } from "./servers.ts";
import { keelmqDriver } from "./workloads.ts";

export interface Broker {
  readonly name: string;
  /** What an acknowledgement means when nothing is set. */
  readonly byDefault: string;
  readonly jvm?: boolean;
  start(dir: string, flushed: boolean): Promise<{ server: Server; client: Command }>;
}

const KAFKA_VERSION = "4.4.0";
const LOOPBACK = "127.0.0.1";
const GO_MODULE = join(import.meta.dirname, "go");
/** The collector that the start scripts of both brokers choose. */
export const SERVER_JVM: readonly string[] = [
  "-Xms2g",
  "-Xmx2g",
  "-XX:+UseG1GC",
  "-XX:MaxDirectMemorySize=2g",
];
const CLIENT_JVM = ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC"];

const source = (name: string): string => join(import.meta.dirname, "java", `${name}.java`);
export const assignments = (settings: object): string[] =>
  Object.entries(settings).map((pair) => pair.join("="));

function javaPeer(name: string, release: Omit<Parameters<typeof javaCommand>[0], "sources">) {
  need("javac", "a JDK, 17 or later");
  need("mvn", "Maven");
  return {
    server: javaCommand({ ...release, sources: [source(`${name}Server`)] }, SERVER_JVM),
    client: javaCommand(
      { ...release, sources: [source(`${name}Driver`), source("NetworkDriver")] },
      CLIENT_JVM,
    ),
  };
}

/** Go fetches what go.mod pins, and skips a build that is up to date. */
function goProgram(name: string, path: string): string {
  need("go", "Go 1.26 or later");
  const program = join(CACHE, "go", name);
  run(["go", "build", "-o", program, path], GO_MODULE);
  return program;
}

function install() {
  const rocketmq = ["rocketmq-broker", "rocketmq-namesrv", "rocketmq-client"];
  const kafka = ["kafka_2.13", "kafka-clients"];
  return {
    rocketmq: javaPeer("Rocketmq", { version: ROCKETMQ_VERSION, artifacts: rocketmq }),
    kafka: javaPeer("Kafka", { project: "kafka", version: KAFKA_VERSION, artifacts: kafka }),
    natsServer: goProgram("nats-server", "github.com/nats-io/nats-server/v2"),
    goDriver: goProgram("driver", "."),
  };
}

let installed: ReturnType<typeof install> | undefined;

/** All are built before the first starts, so that none goes cold while another compiles. */
function programs(): ReturnType<typeof install> {
  installed ??= install();
  return installed;
}

export const KEELMQ: Broker = {
  name: "keelmq",
  byDefault: "flushed",
  async start(dir, flushed) {
    const server = await serveKeelmq(dir, "--flush", flushed ? "sync" : "async");
    return { server, client: keelmqDriver(server.url) };
  },
};

export const BARE_SERVER: Broker = {
  name: "bare server",
  byDefault: "flushed",
  async start(dir) {
    const port = String(await freePort());
    const command = scriptCommand("bun", "bench/bare/server.ts", port, dir);
    const server = await serve(command, `bare://${LOOPBACK}:${port}`, "The bare server is ready");
    return { server, client: keelmqDriver(server.url) };
  },
};

/** Driven by RocketMQ's client, which needs a JVM's warm-up. */
export const STAND_IN: Broker = {
  ...KEELMQ,
  jvm: true,
  async start(dir, flushed) {
    const { client } = programs().rocketmq;
    const port = String(await freePort());
    const server = await serveKeelmq(dir, "--flush", flushed ? "sync" : "async", "--rocketmq-port", port);
    await using mq = connect(server.url);
    await mq.putTopic("bench", { queues: 1 });
    return { server, client: [...client, `${LOOPBACK}:${port}`] };
  },
};

export const ROCKETMQ: Broker = {
  name: `RocketMQ ${ROCKETMQ_VERSION}`,
  byDefault: "not flushed",
  jvm: true,
  async start(dir, flushed) {
    const java = programs().rocketmq;
    const ports = [String(await freePort()), String(await freePort())];
    const address = `${LOOPBACK}:${ports[0]}`;
    const settings = assignments({
      storePathRootDir: dir,
      namesrvAddr: address,
      bindAddress: LOOPBACK,
      brokerIP1: LOOPBACK,
      brokerIP2: LOOPBACK,
      haListenPort: 0,
      messageIndexEnable: false,
      // Under load it would refuse sends that had waited 200 ms.
      brokerFastFailureEnable: false,
      osPageCacheBusyTimeOutMills: 30_000,
      syncFlushTimeout: 30_000,
      maxTransferCountOnMessageInMemory: 1000,
      maxTransferCountOnMessageInDisk: 1000,
      maxTransferBytesOnMessageInMemory: 4 * MIB,
      maxTransferBytesOnMessageInDisk: 4 * MIB,
    });
    const command: Command = [...java.server, ...ports, flushed ? "SYNC_FLUSH" : "ASYNC_FLUSH", ...settings];
    return { server: await serve(command, address, "RocketMQ is ready"), client: [...java.client, address] };
  },
};

const KAFKA: Broker = {
  name: `Kafka ${KAFKA_VERSION}`,
  byDefault: "not flushed",
  jvm: true,
  async start(dir, flushed) {
    const java = programs().kafka;
    const address = `${LOOPBACK}:${await freePort()}`;
    const controller = `${LOOPBACK}:${await freePort()}`;
    const settings = assignments({
      "process.roles": "broker,controller",
      "node.id": 1,
      "controller.quorum.voters": `1@${controller}`,
      "controller.listener.names": "CONTROLLER",
      listeners: `PLAINTEXT://${address},CONTROLLER://${controller}`,
      "log.dirs": join(dir, "logs"),
      "message.max.bytes": 8 * MIB,
      "socket.send.buffer.bytes": -1,
      "socket.receive.buffer.bytes": -1,
    });
    const server = await serve([...java.server, dir, ...settings], address, "Kafka is ready");
    return { server, client: [...java.client, address, flushed ? "flushed" : "default"] };
  },
};

const NATS: Broker = {
  name: "NATS JetStream 2.15",
  byDefault: "not flushed",
  async start(dir, flushed) {
    const { natsServer, goDriver } = programs();
    const listen = `${LOOPBACK}:${await freePort()}`;
    const file = join(dir, "nats.conf");
    const jetstream = { store_dir: dir, ...(flushed && { sync_interval: "always" }) };
    writeFileSync(file, JSON.stringify({ listen, jetstream }));
    const server = await serve([natsServer, "--config", file], `nats://${listen}`, "Server is ready");
    return { server, client: [goDriver, server.url] };
  },
};

const REDIS: Broker = {
  name: "Redis Streams",
  byDefault: "in memory",
  async start(dir, flushed) {
    const { goDriver } = programs();
    const server = await serveRedis(dir, flushed);
    return { server, client: [goDriver, server.url] };
  },
};

export const PEERS: readonly Broker[] = [ROCKETMQ, KAFKA, NATS, REDIS];
