/** Makes a handle's topic and group, as far as its token allows. */
import { BrokerError, hasCode, quote } from "../../runtime/errors.ts";
import { type Duration, formatDuration } from "../../runtime/units.ts";
import { warnOnce } from "../../runtime/warnings.ts";
import { LIMIT_NAMES } from "../group-options.ts";
import type { GroupInfo, GroupLimits, GroupOptions, Keelmq, TopicInfo } from "../types.ts";

const DEFAULT_RETENTION = "24h";

/** Resolves to whether the token may read the topic. */
export async function setUpTopic(mq: Keelmq, topic: string, given: Duration | undefined): Promise<boolean> {
  let info: TopicInfo | undefined;
  try {
    info = await mq.topic(topic);
  } catch (error) {
    if (hasCode(error, "forbidden")) {
      warnOfUnknownPolicy(topic);
      return false;
    }
    if (!hasCode(error, "topic_not_found")) throw error;
  }
  // The default could be shorter than the store's, and so delete what the topic holds.
  const takesDefault = !info || (info.retention === null && isEmpty(info));
  const retention = given ?? (takesDefault ? DEFAULT_RETENTION : undefined);
  if (info?.keepUnconsumed && retention === undefined) return true;
  try {
    const after = await mq.putTopic(topic, { keepUnconsumed: true, retention });
    warnOfChange(`the retention of ${topic}`, retentionText(info), retentionText(after));
    return true;
  } catch (cause) {
    if (!hasCode(cause, "forbidden")) throw cause;
    if (info?.keepUnconsumed) return true;
    throw new BrokerError("forbidden", {
      problem: info
        ? `The topic ${quote(topic)} lacks keepUnconsumed, so its jobs could expire unworked, and this token may not set it`
        : `There is no topic ${quote(topic)}, and this token may not make one with keepUnconsumed`,
      remedy: remedyFor(topic),
      cause,
    });
  }
}

/**
 * Resolves to whether the token may put the group. One that may only send leaves that to the workers, and until the
 * group exists, the topic keeps every job.
 */
export async function setUpGroup(
  mq: Keelmq,
  topic: string,
  group: string,
  settings: GroupOptions,
): Promise<boolean> {
  const limits = LIMIT_NAMES.filter((name) => settings[name] !== undefined);
  try {
    const before = limits.length > 0 ? await unlessMissing(mq.group(topic, group)) : undefined;
    const after = await mq.putGroup(topic, group, settings);
    for (const name of limits)
      warnOfChange(
        `the ${name} of the group ${group} of ${topic}`,
        limitText(before, name),
        limitText(after, name),
      );
    return true;
  } catch (error) {
    if (!hasCode(error, "forbidden")) throw error;
    return false;
  }
}

export function isMissing(error: unknown): boolean {
  return hasCode(error, "topic_not_found", "group_not_found");
}

export function unlessMissing<T>(answer: Promise<T>): Promise<T | undefined> {
  return answer.catch((error: unknown) => {
    if (!isMissing(error)) throw error;
    return undefined;
  });
}

export function isEmpty({ messages, delayed }: TopicInfo): boolean {
  return messages === 0 && delayed === 0;
}

/** Undefined if it was never set, as with `limitText`. */
function retentionText(info: TopicInfo | undefined): string | undefined {
  const retention = info?.retention ?? undefined;
  return typeof retention === "number" ? formatDuration(retention) : retention;
}

function limitText(info: GroupInfo | undefined, name: keyof GroupLimits): string | undefined {
  const limit = info?.[name];
  if (!limit || (name === "perKey" && limit === 1)) return undefined;
  if (typeof limit === "object") return `${limit.max} per ${formatDuration(limit.per)}`;
  return name === "timeout" ? formatDuration(limit) : String(limit);
}

function warnOfChange(subject: string, before: string | undefined, after = "the default"): void {
  if (before === undefined || before === after) return;
  warnOnce(
    "changed setting",
    `jobs() has changed ${subject} from ${before} to ${after}, for every process; give all its handles the same options`,
    subject,
  );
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
