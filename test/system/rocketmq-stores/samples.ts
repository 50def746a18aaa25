import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, scratchDir } from "../../support/server.ts";

export const SAMPLES = ["v4-broker", "v4-killed", "v4-trimmed", "v5-store"];
/** The samples never expire, whenever the tests run. */
export const KEEP = { retention: "36500d" };

const pathOf = (name, file) => join(ROOT, "../shared/rocketmq-stores", name, file);

export function copyOfSample(name) {
  const dir = scratchDir();
  cpSync(pathOf(name, "store"), dir.path, { recursive: true });
  return dir;
}

/** What RocketMQ itself reads from a sample. */
export function factsOf(name, file) {
  const text = readFileSync(pathOf(name, file), "utf8").trimEnd();
  return file.endsWith(".jsonl") ? text.split("\n").map((line) => JSON.parse(line)) : JSON.parse(text);
}

export async function queueCounts(mq) {
  return Object.fromEntries((await mq.topics()).map(({ name, queues }) => [name, queues.length]));
}
