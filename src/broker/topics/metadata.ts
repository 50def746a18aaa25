/** The text that a topic keeps for its users. Pure. */
import { invalid, isPlainObject } from "../../api/arguments.ts";
import { LIMITS, tooLarge } from "../../api/limits.ts";
import type { TopicOptions } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";

/** As the log has it: `null` removes a name. Pairs, since a name may be `__proto__`. */
export type MetadataChanges = readonly (readonly [name: string, value: string | null])[];

/** Never changed: `with` gives another. */
export class Metadata {
  readonly pairs: ReadonlyMap<string, string>;
  /** Of the names and the values, in UTF-8. */
  readonly bytes: number = 0;

  constructor(pairs: ReadonlyMap<string, string>) {
    this.pairs = pairs;
    for (const [name, value] of pairs) this.bytes += Buffer.byteLength(name) + Buffer.byteLength(value);
  }

  with(changes: MetadataChanges): Metadata {
    if (changes.length === 0) return this;
    const pairs = new Map(this.pairs);
    for (const [name, value] of changes) {
      if (value === null) pairs.delete(name);
      else pairs.set(name, value);
    }
    return new Metadata(pairs);
  }

  /** Those of `wanted` that would change something. Throws if the result is too large. */
  changesFor(wanted: MetadataChanges): MetadataChanges {
    const changes = wanted.filter(([name, value]) => (this.pairs.get(name) ?? null) !== value);
    if (this.with(changes).bytes <= LIMITS.metadataBytes) return changes;
    throw tooLarge(
      "The topic's metadata",
      LIMITS.metadataBytes,
      "shorten it, or remove some names with null",
    );
  }
}

export const NO_METADATA: Metadata = new Metadata(new Map());

export function checkMetadata(metadata: TopicOptions["metadata"]): MetadataChanges {
  if (metadata === undefined) return [];
  if (!isPlainObject(metadata))
    throw invalid("metadata is not a plain object", "pass names and values, as in { owner: 'billing' }");
  const changes = Object.entries(metadata).filter(([, value]) => value !== undefined);
  for (const [name, value] of changes) {
    if (name === "") throw invalid("A name in metadata is empty", "give each value a name");
    if (value !== null && typeof value !== "string") {
      throw invalid(
        `The metadata ${quote(name)} is ${quote(value)}, which is not text`,
        "pass a string, or null to remove it",
      );
    }
    if (!`${name} ${value}`.isWellFormed())
      throw invalid(`The metadata ${quote(name)} holds half of a surrogate pair`, "send whole characters");
  }
  return changes;
}
