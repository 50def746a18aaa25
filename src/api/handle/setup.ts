/** Makes a handle's topic and group, as far as its token allows. */
import { BrokerError, hasCode, quote } from "../../runtime/errors.ts";
import type { Duration } from "../../runtime/units.ts";
import { warnOnce } from "../../runtime/warnings.ts";
import type { GroupOptions, Keelmq, TopicInfo } from "../types.ts";

const DEFAULT_RETENTION = "24h";

export async function setUpTopic(mq: Keelmq, topic: string, given: Duration | undefined): Promise<void> {
  let info: TopicInfo | undefined;
  try {
    info = await mq.topic(topic);
  } catch (error) {
    if (hasCode(error, "forbidden")) return warnOfUnknownPolicy(topic);
    if (!hasCode(error, "topic_not_found")) throw error;
  }
  const retention = given ?? ((info?.retention ?? null) === null ? DEFAULT_RETENTION : undefined);
  if (info?.keepUnconsumed && retention === undefined) return;
  try {
    await mq.putTopic(topic, { keepUnconsumed: true, retention });
  } catch (cause) {
    if (!hasCode(cause, "forbidden")) throw cause;
    if (info?.keepUnconsumed) return;
    throw new BrokerError("forbidden", {
      problem: info
        ? `The topic ${quote(topic)} lacks keepUnconsumed, so its jobs could expire unworked, and this token may not set it`
        : `There is no topic ${quote(topic)}, and this token may not make one with keepUnconsumed`,
      remedy: remedyFor(topic),
      cause,
    });
  }
}

/** A token that may only send leaves the group to the workers. Until it exists, the topic keeps every job. */
export async function setUpGroup(
  mq: Keelmq,
  topic: string,
  group: string,
  settings: GroupOptions,
): Promise<void> {
  try {
    await mq.putGroup(topic, group, settings);
  } catch (error) {
    if (!hasCode(error, "forbidden")) throw error;
  }
}

function warnOfUnknownPolicy(topic: string): void {
  warnOnce(
    "unknown policy",
    `This token may not read the topic ${topic}, so it cannot tell whether jobs there could expire unworked; ${remedyFor(topic)}`,
    topic,
  );
}

function remedyFor(topic: string): string {
  return `with an admin's token, call putTopic(${quote(topic)}, { keepUnconsumed: true, retention: "${DEFAULT_RETENTION}" }) once`;
}
