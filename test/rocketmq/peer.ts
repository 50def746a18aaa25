import assert from "node:assert/strict";
import { join } from "node:path";
import { javaCommand } from "../../scripts/java.ts";
import { runCommand } from "../support/server.ts";

export const RELEASES = [
  { version: "4.9.8", wrapper: "org.apache.rocketmq.common.protocol.body.TopicConfigSerializeWrapper" },
  { version: "5.3.3", wrapper: "org.apache.rocketmq.remoting.protocol.body.TopicConfigSerializeWrapper" },
];

/** Has RocketMQ's store open a directory, answer the requests of java/StorePeer.java, and stop. */
export async function askRocketmq(version, dir, settings, requests) {
  const sources = [join(import.meta.dirname, "java", "StorePeer.java")];
  const command = javaCommand({ version, artifacts: ["rocketmq-store"], sources }, [
    "-XX:TieredStopAtLevel=1",
  ]);
  const input = requests.map((request) => `${JSON.stringify(request)}\n`).join("");
  const { code, stdout, stderr } = await runCommand([dir, JSON.stringify(settings)], {
    command: ["timeout", "--signal=KILL", "45", ...command],
    input,
  });
  assert.equal(code, 0, stderr.slice(-4000));
  return stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}
