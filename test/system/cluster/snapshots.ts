/** Rolls a broker's whole directory back to an earlier state. */
import { cpSync, renameSync } from "node:fs";
import { until } from "../../support/server.ts";

/** Gives the function that kills it and puts the snapshot back. */
export function snapshot(broker) {
  broker.signal("SIGSTOP");
  cpSync(broker.dir, `${broker.dir}.snapshot`, { recursive: true });
  broker.signal("SIGCONT");
  return async () => {
    await broker.kill();
    broker.wipe();
    renameSync(`${broker.dir}.snapshot`, broker.dir);
  };
}

/** Ends with brokers 1 and 2 serving "before" and "meanwhile", while broker 3 has "before" and "since". */
export async function leadFromOldCopy(cluster) {
  const [a, b, c] = cluster.brokers;
  await a.mq.send("t", "before");
  const rollBack = snapshot(a);
  await a.mq.send("t", "since");
  // A follower learns that a write was acknowledged with the fetch after it.
  await a.mq.putTopic("later", {});
  await c.stop();
  await cluster.until(({ shards: [shard] }) => !shard.inSync.includes(c.id), a);
  await Promise.all([rollBack(), b.kill()]);
  b.wipe();
  await Promise.all([a.start(), b.start()]);
  await until(() => a.mq.send("t", "meanwhile", { idempotencyKey: "once" }).catch(() => undefined));
  await c.start();
  await cluster.until(({ shards: [shard] }) => shard.fullerOn?.join() === "3");
}
