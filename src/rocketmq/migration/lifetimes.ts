/** RocketMQ has one lifetime for all topics. It reads no archive, and shows every record that the log has. */
import type { BrokerState } from "../../broker/state.ts";
import { NO_POLICY } from "../../broker/topics/policy.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { isControlTopic } from "../../store/format/topics.ts";
import type { MigratingStore } from "../../store/message-store.ts";
import { Visibility } from "../../store/queues/visibility.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";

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
    const inLog = visibleOffsets(queue, nextOffset).within(logMinOffset, nextOffset).size;
    if (inLog < nextOffset - logMinOffset || visibility.compaction) hiding.add(topic);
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

/** Once pending work has been copied into the log. Each queue then starts where the log does, as it will for RocketMQ. */
export async function dropArchive(store: MigratingStore): Promise<void> {
  await store.archiver.clear();
  for (const queue of store.queues) if (!isControlTopic(queue.topic)) queue.visibility = Visibility.ALL;
}
