import assert from "node:assert/strict";
import { join } from "node:path";
import { javaCommand } from "../../../scripts/java.ts";
import { runCommand } from "../../support/server.ts";

export const RELEASES = [
  { version: "4.9.8", wrapper: "org.apache.rocketmq.common.protocol.body.TopicConfigSerializeWrapper" },
  { version: "5.3.3", wrapper: "org.apache.rocketmq.remoting.protocol.body.TopicConfigSerializeWrapper" },
];

/** Maven has no broker of 4.9.8. */
export const BROKER_RELEASES = ["4.9.7", "5.3.3"];

const ARTIFACTS = {
  StorePeer: ["rocketmq-store"],
  BrokerPeer: ["rocketmq-broker", "rocketmq-namesrv", "rocketmq-client"],
};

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
  return ask(peerCommand("StorePeer", version), dir, settings, requests);
}

/** The same with a whole broker, and the requests of java/BrokerPeer.java. */
export function askBroker(version, dir, settings, requests) {
  return ask(peerCommand("BrokerPeer", version), dir, { ...BROKER_SETTINGS, ...settings }, requests);
}

export function peerCommand(program, version) {
  const sources = [join(import.meta.dirname, "java", `${program}.java`)];
  return javaCommand({ version, artifacts: ARTIFACTS[program], sources }, ["-XX:TieredStopAtLevel=1"]);
}

async function ask(command, dir, settings, requests) {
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
