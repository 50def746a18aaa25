/** Tells an operator what the loss of keelmq's own records means. */

import { STORE_DEFAULTS } from "../defaults.ts";
import { CONTROL_TOPIC } from "../format/topics.ts";
import { ARCHIVE_FORMAT, versionIn } from "../format/version.ts";
import type { LostOffsets } from "./findings.ts";
import type { StoppedStore } from "./stopped-store.ts";
import type { LogWalk } from "./walk.ts";

const MEANINGS: Readonly<Record<string, string>> = {
  [CONTROL_TOPIC.timer]:
    "a delayed message. Unless it was delivered, or has a later copy in the log, it never will be",
  [CONTROL_TOPIC.prepared]:
    "a prepared message. Unless it was committed, or has a later copy in the log, it cannot be",
  [CONTROL_TOPIC.kept]:
    "a retry or dead letter that had outlived its segment. Unless it has a later copy in the log, it is gone",
  [CONTROL_TOPIC.report]: "a job's result or progress, which its state no longer shows",
  [CONTROL_TOPIC.broker]:
    "a change to a topic, group, timer, schedule, transaction or keepUnconsumed, which is undone. Check your topics and groups, and expect some messages again",
};

export function explainLosses(
  { survey, snapshotLost }: StoppedStore,
  walk: LogWalk,
  lost: readonly LostOffsets[],
): string[] {
  const notes = Object.entries(MEANINGS)
    .filter(([topic]) => lost.some((each) => each.topic === topic))
    .map(([topic, meaning]) => `Each lost offset of ${topic} was ${meaning}.`);
  if (walk.damage.some(({ to }) => to > (survey.snapshot?.at ?? 0)))
    notes.push(
      "No snapshot follows the damage, so it may also have taken records that nothing else shows: the newest message of a queue, the newest delayed or prepared message, or the last change to a topic or group.",
    );
  if (!snapshotLost) return notes;
  notes.push("Every snapshot was lost, so the state is only what the remaining records give.");
  if (survey.segments.start > 0)
    notes.push(
      "What only deleted segments recorded is forgotten: groups with their positions, retries and dead letters, topics' settings, empty topics, and keepUnconsumed. Delayed messages and open transactions may be forgotten too, and a delayed message that was delivered may be delivered again.",
      "So that no job expires meanwhile, start with a long --retention and, if you used it, --keep-unconsumed. Make your topics and groups again, and only then shorten the retention.",
    );
  if (versionIn(survey.format) >= ARCHIVE_FORMAT)
    notes.push(
      "Topics' policies are forgotten too, and one with archived messages is now kept for ever. Set them again. Messages that were hidden or erased, and are still stored, show again: purge or erase those again.",
      "An open transaction whose message was archived is forgotten, and its commit fails: send that message again.",
    );
  if (walk.retentionMs === undefined)
    notes.push(
      `The retention was lost too: give --retention at the next start, or it is ${STORE_DEFAULTS.retention}.`,
    );
  return notes;
}
