/** What a record is indexed under. A term is a 48-bit number; a look-up checks the record, so two may collide. */
import { offsetInId } from "../../api/record/ids.ts";
import { keysOf, PROPERTY, type Properties, priorityIn } from "../../api/record/properties.ts";
import { CONTROL_TOPIC, isControlTopic } from "../format/topics.ts";

export const TERM_BITS = 48;
/** Hashes lie above this. A term below it is a due time, so that timers are found in order. */
const FIRST_HASH = 2 ** (TERM_BITS - 1);
export const LAST_DUE_TERM: number = FIRST_HASH - 1;

/** Two multiplicative hashes of the UTF-16 units, of which 47 bits are kept. Part of the index's format. */
function hash(kind: string, scope: string, value: string): number {
  let low = 0x811c9dc5 ^ kind.charCodeAt(0);
  let high = 0x9e3779b9 ^ scope.length;
  const text = scope + value;
  for (let index = 0; index < text.length; index++) {
    const unit = text.charCodeAt(index);
    low = Math.imul(low ^ unit, 0x01000193);
    low ^= low >>> 15;
    high = Math.imul(high + unit, 0x85ebca6b);
    high ^= high >>> 13;
  }
  return FIRST_HASH + (Math.imul(high, 0xc2b2ae35) >>> 17) * 2 ** 32 + (low >>> 0);
}

export function keyTerm(topic: string, key: string): number {
  return hash("k", topic, key);
}

export function orderKeyTerm(topic: string, orderKey: string): number {
  return hash("o", topic, orderKey);
}

export function idTerm(id: string): number {
  return hash("i", "", id);
}

export function idempotencyTerm(topic: string, key: string): number {
  return hash("d", topic, key);
}

export function requestTerm(key: string): number {
  return hash("r", "", key);
}

export function endingTerm(id: string): number {
  return hash("x", "", id);
}

/** For a message that waits on a delay. `topic` is the one that it will join. */
export function delayedKeyTerm(topic: string, key: string): number {
  return hash("t", topic, key);
}

/** Messages come in runs for one queue, so its terms are worked out once. */
let lastQueue = { topic: "", queueId: 0, terms: [] as number[] };

export function priorityTerm(topic: string, queueId: number, priority: number): number {
  if (lastQueue.topic !== topic || lastQueue.queueId !== queueId) lastQueue = { topic, queueId, terms: [] };
  lastQueue.terms[priority] ??= hash("p", topic, `${priority} ${queueId}`);
  return lastQueue.terms[priority];
}

/** Tells whether a topic has any attachment. */
export function attachmentTerm(topic: string): number {
  return hash("n", topic, "");
}

export function reportTerm(subject: string): number {
  return hash("j", "", subject);
}

export function termsOf(topic: string, queueId: number, properties: Properties, logOffset: number): number[] {
  const parked = isControlTopic(topic);
  const keys = properties.has(PROPERTY.keys) ? [...new Set(keysOf(properties))] : [];
  let terms: number[] = [];
  if (!parked) terms = keys.map((key) => keyTerm(topic, key));
  else if (topic === CONTROL_TOPIC.timer)
    terms = keys.map((key) => delayedKeyTerm(properties.get(PROPERTY.topic) ?? "", key));
  for (const [name, value] of properties) {
    // An ordinary message is found by the offset in its id.
    if (name === PROPERTY.id && offsetInId(value) !== logOffset) terms.push(idTerm(value));
    else if (name === PROPERTY.orderKey && !parked) terms.push(orderKeyTerm(topic, value));
    else if (name === PROPERTY.priority && !parked)
      terms.push(priorityTerm(topic, queueId, priorityIn(value)));
    else if (name === PROPERTY.report && parked) terms.push(reportTerm(value.slice(0, value.indexOf(" "))));
    else if (name === PROPERTY.request) terms.push(requestTerm(value.slice(0, value.indexOf(" "))));
    else if (name === PROPERTY.ends && parked) terms.push(endingTerm(value));
    else if (name === PROPERTY.dueAt && topic === CONTROL_TOPIC.timer) terms.push(Number(value));
    else if (name === PROPERTY.attachment)
      terms.push(attachmentTerm(parked ? (properties.get(PROPERTY.topic) ?? "") : topic));
    else if (name === PROPERTY.idempotencyKey) {
      terms.push(idempotencyTerm(parked ? (properties.get(PROPERTY.topic) ?? "") : topic, value));
    }
  }
  return terms;
}
