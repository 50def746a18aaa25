/** All that a broker will say of its state without changing it, and how two versions' reports are compared. */
import assert from "node:assert/strict";

const orCode = (call) => call.catch((error) => ({ refused: error.code }));

export async function reportOf(mq, ledger) {
  const report = { topics: await mq.topics(), groups: await mq.groups(), queues: {}, dead: {}, byId: {} };
  // The release's lag includes the messages that a group's tags will leave out, and it does not count those.
  for (const group of report.groups) {
    group.filtered = undefined;
    if (group.tags.length > 0) group.lag = undefined;
  }
  for (const { name, queues } of report.topics) {
    for (const { queue } of queues)
      report.queues[`${name}/${queue}`] = await mq.read(name, { queue, limit: 1000 });
  }
  for (const { topic, name } of report.groups)
    report.dead[`${topic}/${name}`] = (await mq.dead(topic, name)).messages;
  const kept = [...Object.values(ledger), ...Object.values(ledger.old ?? {})].flat();
  for (const { id } of kept) if (id) report.byId[id] = await orCode(mq.get(id));
  const find = async (topic, options) => (await mq.find(topic, options)).messages.map(({ id }) => id);
  report.found = {
    byKey: await find("orders", { key: "order-7" }),
    fromCursor: await find("orders", { key: "any", cursor: ledger.cursors.find }),
    byTime: await find("orders", { since: ledger.order.storedAt }),
    expired: await orCode(find("old", { key: "gone" })),
  };
  report.transactions = await mq.transactions();
  const { retentionMs, held } = await mq.status();
  report.status = { retentionMs, delayed: held.delayed, prepared: held.prepared };
  return JSON.parse(JSON.stringify(report));
}

/** A later version may add members to an object. It may not drop or change one, or add to a list. */
export function assertAgrees(released, later) {
  assert.deepEqual(narrowedTo(released, later), released);
}

function narrowedTo(shape, value) {
  if ([shape, value].some((each) => typeof each !== "object" || each === null)) return value;
  if (Array.isArray(value)) return value.map((item, index) => narrowedTo(shape[index], item));
  return Object.fromEntries(Object.keys(shape).map((name) => [name, narrowedTo(shape[name], value[name])]));
}
