import assert from "node:assert/strict";
import { join } from "node:path";
import { Transport } from "../../../src/client/transport.ts";
import { remoteLog } from "../../../src/cluster/remote-log.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { scratchDir } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";

/** A path for a backup, in a folder that holds nothing else. */
export function destination() {
  const dir = scratchDir();
  return { ...dir, parent: dir.path, path: join(dir.path, "backup") };
}

/** A server's log. `before` runs ahead of each range, and is told how many have been asked for. */
export function logOf(url, before = async (_count) => {}) {
  const log = remoteLog(new Transport(url, {}));
  let count = 0;
  return { ...log, range: (request) => before(count++).then(() => log.range(request)) };
}

export async function restore(path, dependencies = {}) {
  assert.deepEqual((await verifyStore(path)).faults, []);
  return openBroker(path, {}, dependencies);
}

/** Sends this many KiB, in messages of one. */
export async function fill(mq, kibibytes, topic = "filler") {
  const body = "x".repeat(1024);
  await Promise.all(Array.from({ length: kibibytes }, () => mq.send(topic, body)));
}
