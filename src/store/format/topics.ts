/** Where keelmq keeps its own state. No user can write to these. */
export const CONTROL_TOPIC_PREFIX = "rmq_sys_keel_";

export const CONTROL_TOPIC = {
  store: `${CONTROL_TOPIC_PREFIX}store`,
  snapshot: `${CONTROL_TOPIC_PREFIX}snapshot`,
  broker: `${CONTROL_TOPIC_PREFIX}broker`,
  timer: `${CONTROL_TOPIC_PREFIX}timer`,
  prepared: `${CONTROL_TOPIC_PREFIX}prepared`,
  kept: `${CONTROL_TOPIC_PREFIX}kept`,
  report: `${CONTROL_TOPIC_PREFIX}report`,
} as const;

/** What RocketMQ allows. A topic names a directory, so no other is trusted, whoever wrote the record. */
export const STORABLE_TOPIC: RegExp = /^[\w%|-]{1,255}$/;

export function isControlTopic(topic: string): boolean {
  return topic.startsWith(CONTROL_TOPIC_PREFIX);
}

/** Delayed and prepared messages, and jobs' reports. Only the broker can tell, of each record, if it is still wanted. */
export function isJudgedTopic(topic: string): boolean {
  return topic === CONTROL_TOPIC.timer || topic === CONTROL_TOPIC.prepared || topic === CONTROL_TOPIC.report;
}

/** Epochs, trims and snapshots. They describe the log, and count for nothing in its retention. */
export function isBookkeepingTopic(topic: string): boolean {
  return topic === CONTROL_TOPIC.store || topic === CONTROL_TOPIC.snapshot;
}

/** RocketMQ gives each group two topics, named by these and the group. */
export const RETRY_PREFIX = "%RETRY%";
export const DEAD_PREFIX = "%DLQ%";

/** The group whose retries or dead letters a topic holds. Undefined for an ordinary topic. */
export function ownerOf(topic: string): string | undefined {
  if (topic.startsWith(RETRY_PREFIX)) return topic.slice(RETRY_PREFIX.length);
  return topic.startsWith(DEAD_PREFIX) ? topic.slice(DEAD_PREFIX.length) : undefined;
}
