/** RocketMQ knows no schedules, priorities, limits or removed jobs. They stay in keelmq's snapshot, for its return. */
import { LIMIT_NAMES } from "../../api/group-options.ts";
import type { Group } from "../../broker/groups/group.ts";
import type { BrokerState } from "../../broker/state.ts";

/** What will not hold while RocketMQ has the store. */
export function jobWarnings({ topics, groups, schedules }: BrokerState): string[] {
  return [
    ...Array.from(
      Map.groupBy(schedules, ({ topic }) => topic),
      ([topic, own]) =>
        `RocketMQ will not fire the schedules of ${topic}: ${own.map(({ name }) => name).join(", ")}`,
    ),
    ...[...topics].flatMap(({ name, priorities }) =>
      priorities.length > 0 ? `RocketMQ will ignore the priorities of ${name}` : [],
    ),
    ...[...groups].flatMap(warningsFor),
  ];
}

function warningsFor({ id, settings, ahead, removals }: Group): string[] {
  const group = `the group ${id.group} of ${id.topic}`;
  const limits = LIMIT_NAMES.filter((name) => settings[name] !== undefined);
  const early = ahead.takenCount;
  return [
    limits.length > 0 && `RocketMQ will ignore the limits of ${group}: ${limits.join(", ")}`,
    settings.deadLetterTopic !== undefined &&
      `RocketMQ will not send the dead letters of ${group} on to ${settings.deadLetterTopic}`,
    early > 0 &&
      `RocketMQ will deliver again the jobs that ${group} took early for their priority, finished or not: up to ${early}`,
    removals.size > 0 &&
      `RocketMQ will deliver the jobs that were removed from ${group}: up to ${removals.size}`,
  ].filter((warning) => warning !== false);
}
