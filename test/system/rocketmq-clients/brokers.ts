/** Real RocketMQ and the compiled keelmq, behind one face: either can be started on a site, and stopped. */
import assert from "node:assert/strict";
import { on } from "node:events";
import { copyFileSync, mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { launch, scratchDir, serve } from "../../support/server.ts";
import { rocketmqServer } from "./programs.ts";

const LOOPBACK = "127.0.0.1";
const ACL_FILE = join(import.meta.dirname, "plain_acl.yml");
/** The second differs, to show that the level counts. Retries begin at the third. */
export const SHORT_DELAYS = "1s 2s 1s 1s 1s";

/** A directory, ports and names, which outlive the broker that uses them. */
export async function newSite({ hasAcl = false, delayLevels = undefined } = {}) {
  const dir = scratchDir();
  const [brokerPort, namePort] = await freePorts();
  return {
    ...dir,
    store: join(dir.path, "store"),
    brokerPort,
    namePort,
    delayLevels,
    /** What a client is told. */
    contact: {
      nameServer: `${LOOPBACK}:${namePort}`,
      brokerAddress: `${LOOPBACK}:${brokerPort}`,
      brokerName: "shop-a",
      cluster: "Shop",
      hasAcl,
    },
  };
}

/** Below the ports that the system gives to connections, since these stay unbound between two brokers. */
let nextPort = 20_000 + Math.floor(Math.random() * 3000) * 4;

/** A broker's port and its name server's, each with a free VIP port two below it. */
async function freePorts() {
  for (;;) {
    const ports = Array.from({ length: 4 }, () => nextPort++);
    if ((await Promise.all(ports.map(isFree))).every(Boolean)) return ports.slice(2);
  }
}

function isFree(port) {
  return new Promise((resolve) => {
    const server = createServer().on("error", () => resolve(false));
    server.listen(port, LOOPBACK, () => server.close(() => resolve(true)));
  });
}

const ROCKETMQ_SETTINGS = {
  brokerIP1: LOOPBACK,
  brokerIP2: LOOPBACK,
  bindAddress: LOOPBACK,
  haListenPort: 0,
  traceTopicEnable: true,
  mappedFileSizeCommitLog: 4 << 20,
  mappedFileSizeConsumeQueue: 20_000,
  mappedFileSizeTimerLog: 1 << 20,
  timerFlushIntervalMs: 60_000,
  maxHashSlotNum: 1000,
  maxIndexNum: 10_000,
  // On a busy machine RocketMQ would otherwise turn away sends that waited 200 ms.
  brokerFastFailureEnable: false,
  osPageCacheBusyTimeOutMills: 60_000,
  // Topics are made one at a time, and each request that waits for one holds a thread that others need.
  adminBrokerThreadPoolNums: 128,
  heartbeatThreadPoolNums: 64,
  sendMessageThreadPoolNums: 16,
  transactionCheckInterval: 1000,
  transactionTimeOut: 500,
  transactionCheckMax: 1000,
  // It otherwise notes an outcome up to 3 s late, and forgets it if it is stopped first.
  transactionOpMsgMaxSize: 1,
  transactionOpBatchInterval: 20,
};

/** RocketMQ 5 turns the accounts of `conf/plain_acl.yml` into its own users and policies. */
const ROCKETMQ_ACL = {
  authenticationEnabled: true,
  authorizationEnabled: true,
  migrateAuthFromV1Enabled: true,
  authenticationMetadataProvider:
    "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
  authorizationMetadataProvider:
    "org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
};

export async function startRocketmq(site, overrides = {}) {
  const { nameServer, brokerName, cluster, hasAcl } = site.contact;
  const home = join(site.path, "rocketmq");
  mkdirSync(join(home, "conf"), { recursive: true });
  copyFileSync(ACL_FILE, join(home, "conf", "plain_acl.yml"));
  const settings = {
    ...ROCKETMQ_SETTINGS,
    ...(hasAcl && ROCKETMQ_ACL),
    namesrvAddr: nameServer,
    listenPort: site.brokerPort,
    brokerName,
    configName: brokerName,
    brokerClusterName: cluster,
    clusterName: cluster,
    authConfigPath: join(home, "auth"),
    storePathRootDir: site.store,
    messageDelayLevel: site.delayLevels,
    ...overrides,
  };
  const jvm = launch([JSON.stringify(settings)], { command: rocketmqServer(home) });
  const failure = await Promise.race([listening(jvm), jvm.ended]);
  assert.equal(failure, undefined, failure?.stderr);
  return running(jvm, () => jvm.child.stdin.end());
}

/** A busy machine can take longer over this than `printed` waits. */
async function listening(jvm) {
  for await (const [line] of on(createInterface({ input: jvm.child.stdout }), "line"))
    if (line === "RocketMQ is listening") return;
}

export async function startKeelmq(site) {
  const { brokerAddress, brokerName, cluster, hasAcl } = site.contact;
  const server = await serve([
    ...["--dir", site.store, "--retention", "72h"],
    // In this order, only the advertised address tells which is the broker's, and so where the VIP port is.
    ...["--rocketmq-port", String(site.brokerPort), "--rocketmq-port", String(site.namePort)],
    ...["--rocketmq-advertise", brokerAddress, "--broker-name", brokerName, "--cluster-name", cluster],
    ...(hasAcl ? ["--rocketmq-acl", ACL_FILE] : []),
    ...(site.delayLevels ? ["--delay-levels", site.delayLevels] : []),
  ]);
  return running(server, () => server.signal("SIGTERM"));
}

function running(program, askToStop) {
  return {
    async stop() {
      askToStop();
      const { code, stderr } = await program.ended;
      assert.equal(code, 0, stderr.slice(-4000));
    },
    [Symbol.asyncDispose]: program[Symbol.asyncDispose],
  };
}
