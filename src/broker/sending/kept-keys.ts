/** An idempotency key is in its message's record, so a topic's own `dedupWindow` keeps records that are hidden. */
import { PROPERTY } from "../../api/record/properties.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { isControlTopic } from "../../store/format/topics.ts";
import type { KeptKeys } from "../../store/retention/keeper.ts";
import { destinationOf } from "../deferred/parked.ts";
import type { Core } from "../journal.ts";

/** A request key serves only a client's retries, which end after 30 s by default. */
const RETRY_WINDOW_MS = 10 * 60_000;

/** If keys stayed then, a full store would drop message after message, and gain no room. */
function mustGiveUpKeys({ journal }: Core, topic: string): boolean {
  return journal.isDropping && journal.rulesOf(topic).isDroppable;
}

export function keptKeysOf(core: Core, name: string): KeptKeys | undefined {
  const { store, state } = core;
  const topic = state.topics.find(name);
  const windowMs = topic?.policy.dedupWindow;
  if (!topic || windowMs === undefined || mustGiveUpKeys(core, name)) return undefined;
  return {
    sinceMs: store.clock.earliest() - windowMs,
    fromLogOffset: Math.max(topic.madeAtOffset, topic.purgedAtOffset),
  };
}

/**
 * For a parked record. Only a message's first record has its idempotency key or request key, so that one stays for as
 * long as the key is in use. `storeWindowMs` is for a topic with no window of its own.
 */
export async function holdsKey(core: Core, record: StoredRecord, storeWindowMs: number): Promise<boolean> {
  const { store, journal } = core;
  const { id, properties, storedAt, logOffset } = record;
  const mark = properties.get(PROPERTY.request);
  const isIdempotent = properties.has(PROPERTY.idempotencyKey) || mark?.startsWith(":");
  const destination = destinationOf(properties).topic;
  if (!isIdempotent && (mark === undefined || mustGiveUpKeys(core, destination))) return false;
  const kept = keptKeysOf(core, destination);
  const nowMs = store.clock.earliest();
  const sinceMs = isIdempotent ? (kept?.sinceMs ?? nowMs - storeWindowMs) : nowMs - RETRY_WINDOW_MS;
  if (storedAt <= sinceMs || logOffset < (kept?.fromLogOffset ?? 0)) return false;
  // Its timer may have only just fired, and a search finds only what has been acknowledged.
  await store.acknowledge();
  // The event that says so goes with its segment, and the timer would then fire again.
  if ((await journal.outcomeOf(id)) === "promoted") return false;
  for await (const { topic } of store.finder.byId(id, { includesHidden: kept !== undefined }))
    if (!isControlTopic(topic)) return true;
  return false;
}
