/** Says what fills a store, and which policy would free it. */

import { formatDuration, formatSize } from "../../runtime/units.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { ARCHIVE_FORMAT } from "../../store/format/version.ts";
import { OffsetRanges } from "../../store/queues/offset-ranges.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";
import type { Advice } from "../../store/retention/keeper.ts";
import { lagOf } from "../groups/progress.ts";
import type { Topic } from "../topics/topics.ts";
import type { ExpirerParts } from "./expirer.ts";
import { bytesOf } from "./size-limit.ts";
import { wantedOffsets } from "./wanted.ts";

const TOPICS_NAMED = 3;

/** Undefined if the store holds no message. */
export async function adviseOnFullStore(parts: ExpirerParts): Promise<Advice | undefined> {
  const { store, state, quota } = parts;
  const sizes: [Topic, bytes: number][] = [];
  for (const topic of [...state.topics]) sizes.push([topic, await bytesOf(store, topic.queues)]);
  const largest = sizes
    .filter(([, bytes]) => bytes > 0)
    .sort((a, b) => b[1] - a[1])
    .slice(0, TOPICS_NAMED);
  if (quota.usedBytes > (largest[0]?.[1] ?? 0)) {
    return {
      problem: `Delayed and prepared messages, retries and dead letters hold ${formatSize(quota.usedBytes)}`,
      remedy: "cancel or discard some",
    };
  }
  const reports = store.queues.find(CONTROL_TOPIC.report, 0);
  const reportBytes = reports
    ? (await store.sizes.within(reports, OffsetRanges.between(0, reports.maxOffset))).bytes
    : 0;
  if (reportBytes > (largest[0]?.[1] ?? 0)) {
    return {
      problem: `The results and progress of jobs hold ${formatSize(reportBytes)}`,
      remedy: "shorten the retention of their topics, or return smaller results",
    };
  }
  const advices: Advice[] = [];
  for (const [topic, bytes] of largest) advices.push(await adviceOn(parts, topic, bytes));
  if (!advices[0]) return undefined;
  const waits = store.format.canReach(ARCHIVE_FORMAT)
    ? ""
    : ". Topics get lifetimes of their own once every broker is upgraded";
  return { problem: advices.map(({ problem }) => problem).join(". ") + waits, remedy: advices[0].remedy };
}

async function adviceOn(
  { store, state, journal }: ExpirerParts,
  { name, queues }: Topic,
  bytes: number,
): Promise<Advice> {
  const rules = journal.rulesOf(name);
  const groups = state.groups.ofTopic(name);
  const holds = `The topic ${name} holds ${formatSize(bytes)}`;
  const wantedOf = wantedOffsets(groups, rules);
  let settledBytes = 0;
  for (const queue of queues)
    settledBytes += (
      await store.sizes.within(
        queue,
        visibleOffsets(queue, queue.maxOffset).minus(wantedOf(queue.queueId).possibly),
      )
    ).bytes;
  if (rules.keepsUnconsumed && settledBytes < bytes / 2) {
    const [slowest] = groups.toSorted((a, b) => lagOf(store, b) - lagOf(store, a));
    return slowest
      ? {
          problem: `${holds}, which keepUnconsumed holds back for its group ${slowest.id.group}`,
          remedy: `drain, seek or delete the group ${slowest.id.group} of ${name}`,
        }
      : {
          problem: `${holds}, which keepUnconsumed holds back until it has a group`,
          remedy: `consume or purge ${name}`,
        };
  }
  const span = Number.isFinite(rules.retentionMs) ? `for ${formatDuration(rules.retentionMs)}` : "for ever";
  if (rules.compacts)
    return {
      problem: `${holds}, with each key's newest and older ones ${span}`,
      remedy: `shorten the retention of ${name}, or delete some of its keys`,
    };
  return {
    problem: `${holds}, ${rules.keepsUnconsumed ? "most of it settled and " : ""}kept ${span}`,
    remedy: `shorten the retention of ${name}${rules.keepsUnconsumed ? "" : ", or give it a maxSize with whenFull drop-oldest"}`,
  };
}
