import { BrokerError, quote } from "../runtime/errors.ts";
import { LIMITS } from "./limits.ts";

const NAME = new RegExp(`^[A-Za-z0-9_-]{1,${LIMITS.nameLength}}$`);
/** The topics that keelmq or RocketMQ keeps for itself. In any letter case, as some file systems ignore it. */
const SYSTEM_TOPIC =
  /^(rmq_sys_|(SCHEDULE_TOPIC_XXXX|TBW102|SELF_TEST_TOPIC|OFFSET_MOVED_EVENT|TRANS_CHECK_MAX_TIME_TOPIC)$)/i;

export function isSystemTopic(name: string): boolean {
  return SYSTEM_TOPIC.test(name);
}

export function isName(name: string): boolean {
  return typeof name === "string" && NAME.test(name);
}

export type NameKind = "topic" | "group" | "schedule";

export function checkName(kind: NameKind, name: string): void {
  if (isName(name)) return;
  throw new BrokerError("invalid_name", {
    problem: `${quote(name)} cannot name a ${kind}`,
    remedy: `use 1 to ${LIMITS.nameLength} of the characters A-Z a-z 0-9 _ -`,
  });
}

export function checkWritableTopic(name: string): void {
  checkName("topic", name);
  if (!isSystemTopic(name)) return;
  throw new BrokerError("invalid_name", {
    problem: `The topic name ${quote(name)} is reserved for the broker's own records`,
    remedy: "choose another",
  });
}
