/** Lists a group's jobs by state: first those that it tracks, and then those among the timers or in the queues. */

import { checkOptions, invalid } from "../../api/arguments.ts";
import { LISTED_STATES } from "../../api/job-states.ts";
import { LIMITS } from "../../api/limits.ts";
import type { JobInfo, JobList, JobListOptions, ListedState } from "../../api/types.ts";
import { hasCode, quote } from "../../runtime/errors.ts";
import { MIB } from "../../runtime/units.ts";
import { ErrorReader } from "../groups/error-texts.ts";
import { type GroupName, offsetOf, positionOf, type QueuePosition, queueIdOf } from "../groups/events.ts";
import type { Group } from "../groups/group.ts";
import { firstNeededPositions } from "../groups/progress.ts";
import { recordOf, tagsOf } from "../groups/sources.ts";
import { checkLimit } from "../reading/queue-reader.ts";
import { type JobParts, lastErrorOf } from "./job-finder.ts";
import { willTake } from "./job-place.ts";
import { infoOfTracked, isUnreached, stateOfTracked, trackedAt } from "./job-state.ts";

const LIST_OPTIONS: ReadonlySet<string> = new Set(["state", "limit", "cursor"]);
/** The state, the part of the list, and the place in that part. */
const CURSOR = /^([a-z]+)\.(?:tracked\.(-?\d{1,15})|queued\.(\d{1,15})|timers\.([\d-]*))$/;
/** Bounds the work of one page, when few of the messages behind a blocked one are waiting. */
const MOST_SCANNED = 10 * LIMITS.pageMessages;

export async function listJobs(parts: JobParts, name: GroupName, options: JobListOptions): Promise<JobList> {
  checkOptions(options, LIST_OPTIONS);
  const { state, cursor } = options;
  if (!LISTED_STATES.includes(state))
    throw invalid(`state is ${quote(state)}`, `give one of ${LISTED_STATES.join(", ")}`);
  const limit = checkLimit(options.limit);
  const [, listed, tracked, queued, timers] = CURSOR.exec(String(cursor)) ?? [];
  if (cursor !== undefined && listed !== state)
    throw invalid(
      `The cursor ${quote(cursor)} is not one that this list gave`,
      "pass it as you got it, with the same state",
    );
  await parts.deadlines.settled();
  const group = parts.admin.get(name);
  let page: JobList = { jobs: [] };
  if ((queued ?? timers) === undefined)
    page = await trackedPage(parts, group, state, Number(tracked ?? -Infinity), limit);
  const { jobs } = page;
  const room = limit - jobs.length;
  if (!page.cursor && (state === "delayed" || state === "waiting")) {
    const rest = await (state === "delayed"
      ? timersPage(parts, group, timers ?? "", room)
      : queuedPage(parts, group, Number(queued ?? 0), room));
    page = { ...rest, jobs: [...jobs, ...rest.jobs] };
  }
  return parts.store.acknowledge(page.cursor ? { ...page, cursor: `${state}.${page.cursor}` } : page);
}

async function trackedPage(
  { store }: JobParts,
  group: Group,
  state: ListedState,
  from: QueuePosition,
  limit: number,
): Promise<JobList> {
  const messages = [...(state === "dead" ? group.dead : group.pending).values()]
    .filter((message) => message.position >= from && stateOfTracked(message) === state)
    .sort((a, b) => a.position - b.position);
  const jobs: JobInfo[] = [];
  const errors = new ErrorReader(store);
  for (const message of messages) {
    if (jobs.length === limit) return { jobs, cursor: `tracked.${message.position}` };
    const record = await recordOf(store, message);
    const lastError = await lastErrorOf(message, errors);
    const isStill = (state === "dead" ? group.dead : group.pending).get(message.position) === message;
    if (record && isStill && stateOfTracked(message) === state)
      jobs.push({ ...infoOfTracked(record.id, message), ...(lastError !== undefined && { lastError }) });
  }
  return { jobs };
}

async function timersPage({ timers }: JobParts, group: Group, from: string, limit: number): Promise<JobList> {
  if (limit === 0) return { jobs: [], cursor: `timers.${from}` };
  const { messages, cursor } = await timers.list(group.id.topic, { limit, cursor: from || undefined });
  const jobs = messages
    .filter(({ id, tag }) => willTake(group, id, tag))
    .map(({ id, dueAt }): JobInfo => ({ id, state: "delayed", attempt: 0, dueAt: dueAt as number }));
  return { jobs, ...(cursor && { cursor: `timers.${cursor}` }) };
}

/** One queue after another, each in the order of sending. */
async function queuedPage(
  { store }: JobParts,
  group: Group,
  from: QueuePosition,
  limit: number,
): Promise<JobList> {
  const jobs: JobInfo[] = [];
  let scanned = 0;
  for (const first of firstNeededPositions(group).slice(queueIdOf(from))) {
    const queueId = queueIdOf(first);
    const queue = store.queues.find(group.id.topic, queueId);
    let offset = Math.max(offsetOf(first), queueId === queueIdOf(from) ? offsetOf(from) : 0);
    while (queue && Math.max(offset, queue.minOffset) < queue.maxOffset) {
      offset = Math.max(offset, queue.minOffset);
      if (jobs.length === limit || scanned >= MOST_SCANNED)
        return { jobs, cursor: `queued.${positionOf(queueId, offset)}` };
      const selection = {
        limit: Math.min(LIMITS.pageMessages, limit + scanned),
        maxBytes: MIB,
        tags: tagsOf(group),
      };
      const page = await store.reader.read(queue, offset, selection).catch((error: unknown) => {
        if (!hasCode(error, "offset_expired")) throw error;
        return { records: [], nextOffset: offset };
      });
      const waiting = page.records.filter((record) => {
        const position = positionOf(queueId, record.queueOffset);
        return (
          !trackedAt(group, position) &&
          !group.removals.positions.has(position) &&
          isUnreached(group, { position, record })
        );
      });
      const taken = waiting.splice(0, limit - jobs.length);
      jobs.push(...taken.map(({ id }): JobInfo => ({ id, state: "waiting", attempt: 0 })));
      scanned += page.nextOffset - offset;
      offset = waiting[0]?.queueOffset ?? page.nextOffset;
    }
  }
  return { jobs };
}
