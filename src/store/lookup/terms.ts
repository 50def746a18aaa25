/** What a record is indexed under. A term is a 48-bit number; a look-up checks the record, so two may collide. */
import { offsetInId } from "../format/ids.ts";
import { keysOf, PROPERTY, type Properties } from "../format/properties.ts";

export const TERM_BITS = 48;
/** Hashes lie above this. The terms below it are free to stand for themselves, and so keep their order. */
const FIRST_HASH = 2 ** (TERM_BITS - 1);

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

export function idTerm(id: string): number {
  return hash("i", "", id);
}

export function termsOf(topic: string, properties: Properties, logOffset: number): number[] {
  const terms = [...new Set(keysOf(properties))].map((key) => keyTerm(topic, key));
  const id = properties.get(PROPERTY.id);
  // An ordinary message is found by the offset in its id.
  if (id !== undefined && offsetInId(id) !== logOffset) terms.push(idTerm(id));
  return terms;
}
