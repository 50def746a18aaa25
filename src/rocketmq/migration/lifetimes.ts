/** RocketMQ has one lifetime for all topics. It reads no archive, and shows every record that the log has. */
import { recordOf } from "../../broker/groups/sources.ts";
import type { BrokerState } from "../../broker/state.ts";
import { NO_POLICY } from "../../broker/topics/policy.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { isControlTopic } from "../../store/format/topics.ts";
import type { MigratingStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { Visibility } from "../../store/queues/visibility.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";
import { hasTopics } from "./retries-step.ts";

/** Before anything is changed: throws if a handover would lose messages or bring erased ones back. Gives warnings. */
export async function checkLifetimes(
  store: MigratingStore,
  state: BrokerState,
  losesArchived: boolean,
): Promise<string[]> {
  const [archived, hiding] = [new Set<string>(), new Set<string>()];
  for (const queue of [...store.queues].filter(({ topic }) => !isControlTopic(topic))) {
    const { topic, logMinOffset, nextOffset, visibility } = queue;
    if (!visibility.erased.within(logMinOffset, nextOffset).isEmpty) {
      throw new BrokerError("invalid_request", {
        problem: `The log still has erased messages of ${topic}, which RocketMQ would show again`,
        remedy: "start the broker and run `keelmq clean` first",
      });
    }
    if ((await store.sizes.within(queue, visibleOffsets(queue, logMinOffset))).count > 0) archived.add(topic);
    if (hidesInLog(queue)) hiding.add(topic);
  }
  // Their retries and dead letters are not copied into the log.
  for (const group of [...state.groups].filter((each) => !hasTopics(each))) {
    for (const message of [...group.pending.values(), ...group.dead.values()]) {
      const record = await recordOf(store, message);
      if (record && record.logOffset < store.log.start) archived.add(group.id.topic);
    }
  }
  const names = [...archived].sort().join(", ");
  if (archived.size > 0 && !losesArchived) {
    throw new BrokerError("invalid_request", {
      problem: `RocketMQ cannot read the archive, which has messages of ${names}`,
      remedy: "save them with `keelmq export`, and then give --lose-archived",
    });
  }
  return [
    ...(archived.size > 0 ? [`Deleted the archived messages of ${names}`] : []),
    ...Array.from(
      hiding,
      (topic) => `RocketMQ will show expired or purged messages of ${topic} until their segments expire`,
    ),
    ...[...state.topics].flatMap(({ name, policy }) =>
      policy === NO_POLICY ? [] : `RocketMQ will ignore the policy of ${name}`,
    ),
  ];
}

function hidesInLog(queue: ConsumeQueue): boolean {
  const { logMinOffset, nextOffset, visibility } = queue;
  const visible = visibleOffsets(queue, nextOffset).within(logMinOffset, nextOffset).size;
  return visible < nextOffset - logMinOffset || visibility.compaction !== undefined;
}

/**
 * Once pending work has been copied into the log. Each queue then starts where the log does, as it will for RocketMQ.
 * What it hides there stays hidden, for when the store comes back.
 */
export async function dropArchive(store: MigratingStore): Promise<void> {
  await store.archiver.clear();
  for (const queue of [...store.queues].filter(({ topic }) => !isControlTopic(topic))) {
    const floor = Math.max(queue.minOffset, queue.logMinOffset);
    queue.visibility = hidesInLog(queue) ? queue.visibility.with({ floor }) : Visibility.ALL;
  }
}
