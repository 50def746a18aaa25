import { checkOptions, invalid } from "../../api/arguments.ts";
import type { DelayedOptions, Found, Message } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { compareHits, type Hit } from "../../store/lookup/pairs.ts";
import { LAST_DUE_TERM } from "../../store/lookup/terms.ts";
import type { Core } from "../journal.ts";
import { PageBudget } from "../reading/page-limit.ts";
import { checkLimit } from "../reading/queue-reader.ts";
import { StoredMessage } from "../reading/stored-message.ts";
import { destinationOf } from "./parked.ts";
import { isCounted, TIMERS_AT_ONCE } from "./timer-records.ts";

const DELAYED_OPTIONS: ReadonlySet<string> = new Set(["limit", "cursor"]);
const CURSOR = /^(\d{1,15})-(\d{1,15})$/;

/** A timer's record as the message that it will deliver. */
export function delayedMessage(record: StoredRecord): Message {
  const { topic, queueId } = destinationOf(record.properties);
  return new StoredMessage(topic, record, { queue: queueId, offset: -1, storedAt: record.storedAt });
}

/**
 * One page of a topic's pending timers, in the order in which they will fire. All topics' timers share one index,
 * and a page looks at only so many of them, since firing waits for it.
 */
export async function listDelayed(core: Core, name: string, options: DelayedOptions = {}): Promise<Found> {
  const { store, state, journal } = core;
  checkOptions(options, DELAYED_OPTIONS);
  const limit = checkLimit(options.limit);
  const topic = state.topics.get(name);
  const mark = state.timers.next;
  const asked = options.cursor === undefined ? mark : hitOf(options.cursor);
  const from = compareHits(asked, mark) > 0 ? asked : mark;
  const hits = await store.finder.inRange(
    { ...from, lastTerm: LAST_DUE_TERM, limit: TIMERS_AT_ONCE + 1 },
    CONTROL_TOPIC.timer,
  );
  const messages: Message[] = [];
  const budget = new PageBudget();
  for (const [index, hit] of hits.entries()) {
    if (index === TIMERS_AT_ONCE) return { messages, cursor: cursorOf(hit) };
    const record = await store.finder.at(hit.logOffset);
    if (!record || journal.topicOf(record) !== topic || !(await isCounted(core, state.timers, record)))
      continue;
    if (messages.length === limit || !budget.admit(record)) return { messages, cursor: cursorOf(hit) };
    messages.push(delayedMessage(record));
  }
  return { messages };
}

function cursorOf({ term, logOffset }: Hit): string {
  return `${term}-${logOffset}`;
}

function hitOf(cursor: string): Hit {
  const [, term, logOffset] = (typeof cursor === "string" && CURSOR.exec(cursor)) || [];
  if (term !== undefined) return { term: Number(term), logOffset: Number(logOffset) };
  throw invalid(
    `The cursor ${quote(cursor)} is not one of this list`,
    "pass a cursor as you got it, or none",
  );
}
