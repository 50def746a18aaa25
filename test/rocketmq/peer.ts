import assert from "node:assert/strict";
import { join } from "node:path";
import { javaCommand } from "../../scripts/java.ts";
import { runCommand } from "../support/server.ts";

export const RELEASES = [
  { version: "4.9.8", wrapper: "org.apache.rocketmq.common.protocol.body.TopicConfigSerializeWrapper" },
  { version: "5.3.3", wrapper: "org.apache.rocketmq.remoting.protocol.body.TopicConfigSerializeWrapper" },
];

/** Maven has no broker of 4.9.8. */
export const BROKER_RELEASES = ["4.9.7", "5.3.3"];

const BROKER_SETTINGS = {
  brokerName: "peer",
  maxHashSlotNum: 1000,
  maxIndexNum: 10_000,
  transactionCheckInterval: 1000,
  transactionTimeOut: 500,
  transactionCheckMax: 1000,
  // 5.x otherwise notes an outcome up to 3 s late, and forgets it if it is stopped first.
  transactionOpMsgMaxSize: 1,
  transactionOpBatchInterval: 20,
};

/** Has RocketMQ's store open a directory, answer the requests of java/StorePeer.java, and stop. */
export function askRocketmq(version, dir, settings, requests) {
  return ask("StorePeer", { version, artifacts: ["rocketmq-store"] }, dir, settings, requests);
}

/** The same with a whole broker, and the requests of java/BrokerPeer.java. */
export function askBroker(version, dir, settings, requests) {
  const artifacts = ["rocketmq-broker", "rocketmq-namesrv", "rocketmq-client"];
  return ask("BrokerPeer", { version, artifacts }, dir, { ...BROKER_SETTINGS, ...settings }, requests);
}

async function ask(program, release, dir, settings, requests) {
  const sources = [join(import.meta.dirname, "java", `${program}.java`)];
  const command = javaCommand({ ...release, sources }, ["-XX:TieredStopAtLevel=1"]);
  const input = requests.map((request) => `${JSON.stringify(request)}\n`).join("");
  const { code, stdout, stderr } = await runCommand([dir, JSON.stringify(settings)], {
    command: ["timeout", "--signal=KILL", "90", ...command],
    input,
  });
  assert.equal(code, 0, stderr.slice(-4000));
  return stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}
