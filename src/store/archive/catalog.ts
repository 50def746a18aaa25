/** Which files make up the archive. The log says so, in its snapshots and its events. Pure. */
import { join } from "node:path";
import { randomEpochTag } from "../../api/record/ids.ts";

import { assert } from "../../runtime/errors.ts";

const NAME = /^(\d{20})-(\d{20})-[0-9A-F]{12}\.arc$/;

/** A file, as the log names it. `newestAt` is the date of the newest segment that it came from. */
export type ArchiveEntry = [name: string, bytes: number, newestAt: number];

export interface Catalog {
  /** In the order of the stretches of the log that they came from, which do not overlap. */
  readonly files: readonly ArchiveEntry[];
  /** What was erased before this log offset is in no file any more. */
  readonly scrubbedTo: number;
}

export interface CatalogChange {
  readonly added?: readonly ArchiveEntry[] | undefined;
  readonly removed?: readonly string[] | undefined;
  readonly scrubbedTo?: number | undefined;
}

export const EMPTY_CATALOG: Catalog = { files: [], scrubbedTo: 0 };

export function changedCatalog(
  catalog: Catalog,
  { added = [], removed = [], scrubbedTo }: CatalogChange,
): Catalog {
  const files = [...catalog.files.filter(([name]) => !removed.includes(name)), ...added];
  return {
    files: files.sort(([a], [b]) => (a < b ? -1 : 1)),
    scrubbedTo: scrubbedTo ?? catalog.scrubbedTo,
  };
}

/** No name is used twice, so two files of one name have the same bytes, in any copy or backup. */
export function newFileName(from: number, to: number): string {
  return `${[from, to].map((offset) => String(offset).padStart(20, "0")).join("-")}-${randomEpochTag()}.arc`;
}

/** The log offsets that a file came from. Undefined if this is no archive file's name. */
export function stretchOf(name: string): { readonly from: number; readonly to: number } | undefined {
  const match = NAME.exec(name);
  return match ? { from: Number(match[1]), to: Number(match[2]) } : undefined;
}

/** Names arrive from other brokers too, and must never lead out of the directory. */
export function archivePath(directory: string, name: string): string {
  assert(NAME.test(name), "an archive file has a name of the right form");
  return join(directory, name);
}
