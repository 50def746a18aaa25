/**
 * A report is a record with a job's result or progress. It is found through the key index and changes no state,
 * so it takes no memory. It stays for as long as its message does.
 */
import { PROPERTY } from "../../api/record/properties.ts";
import { hasCode } from "../../runtime/errors.ts";
import { Draft } from "../../store/format/encoder.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { reportTerm } from "../../store/lookup/terms.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { Core, Entry } from "../journal.ts";
import { offsetOf, type QueuePosition } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { queueOf, recordAt } from "./sources.ts";

const KINDS = ["result", "progress"] as const;
export type ReportKind = (typeof KINDS)[number];

export interface Report {
  readonly attempt: number;
  /** Undefined for a job that was done with no result. */
  readonly value: unknown;
}

/** What a report's property says. The group is named by its secret, so one that is made again starts afresh. */
interface Label {
  readonly kind: ReportKind;
  readonly topic: string;
  readonly position: QueuePosition;
  readonly secret: string;
  readonly attempt: number;
}

/** The part of the property that the index goes by. */
function subjectOf(kind: ReportKind, topic: string, position: QueuePosition): string {
  return `${kind},${topic},${position}`;
}

function labelOf({ properties }: StoredRecord): Label {
  const [kind, topic = "", position, secret = "", attempt] =
    properties.get(PROPERTY.report)?.split(/[, ]/) ?? [];
  return { kind: kind as ReportKind, topic, position: Number(position), secret, attempt: Number(attempt) };
}

export function reportEntry(
  store: MessageStore,
  kind: ReportKind,
  { group, position, attempt }: TrackedMessage,
  json = "",
): Entry {
  const label = `${subjectOf(kind, group.id.topic, position)} ${group.secret} ${attempt}`;
  return {
    queue: store.queues.of(CONTROL_TOPIC.report, 0),
    draft: new Draft(json, new Map<string, string>().set(PROPERTY.report, label)),
  };
}

/** Those of every group, newest first. They must have been acknowledged. */
async function* reportsOn(
  store: MessageStore,
  kind: ReportKind,
  topic: string,
  position: QueuePosition,
  from = 0,
): AsyncGenerator<StoredRecord> {
  if (!store.queues.find(CONTROL_TOPIC.report, 0)) return;
  const subject = subjectOf(kind, topic, position);
  for await (const record of store.finder.byTerm(
    reportTerm(subject),
    { newestFirst: true, from },
    CONTROL_TOPIC.report,
  ))
    if (record.properties.get(PROPERTY.report)?.startsWith(`${subject} `)) yield record;
}

export async function* allReportsOn(
  store: MessageStore,
  topic: string,
  position: QueuePosition,
): AsyncGenerator<StoredRecord> {
  for (const kind of KINDS) yield* reportsOn(store, kind, topic, position);
}

async function newestRecord(
  store: MessageStore,
  kind: ReportKind,
  group: Group,
  position: QueuePosition,
  from: number,
): Promise<StoredRecord | undefined> {
  for await (const record of reportsOn(store, kind, group.id.topic, position, from))
    if (labelOf(record).secret === group.secret) return record;
  return undefined;
}

/** A report follows its message in the log, so the search starts at `from`. */
export async function newestReport(
  store: MessageStore,
  kind: ReportKind,
  group: Group,
  position: QueuePosition,
  from: number,
): Promise<Report | undefined> {
  const record = await newestRecord(store, kind, group, position, from);
  if (!record) return undefined;
  const value = record.bodyBytes > 0 ? JSON.parse(new TextDecoder().decode(record.body)) : undefined;
  return { attempt: labelOf(record).attempt, value };
}

/** Whether the cleaner must keep it. */
export async function isReportWanted(
  { store, state }: Pick<Core, "store" | "state">,
  record: StoredRecord,
): Promise<boolean> {
  const { kind, topic, position, secret } = labelOf(record);
  const group = state.groups.ofTopic(topic).find((each) => each.secret === secret);
  if (!group || !(await hasMessage(store, group, position))) return false;
  return kind === "result" || !(await newestRecord(store, kind, group, position, record.logOffset + 1));
}

async function hasMessage(store: MessageStore, group: Group, position: QueuePosition): Promise<boolean> {
  if (group.pending.has(position) || group.dead.has(position)) return true;
  const { minOffset, logMinOffset, visibility } = queueOf(store, group, position);
  const offset = offsetOf(position);
  if (offset < minOffset || visibility.skipped.has(offset)) return false;
  if (offset >= logMinOffset && !visibility.compaction) return true;
  return recordAt(store, group, position).then(Boolean, (error: unknown) => {
    if (!hasCode(error, "offset_expired", "store_damaged")) throw error;
    // Damage may yet be mended.
    return hasCode(error, "store_damaged");
  });
}
