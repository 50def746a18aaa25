/** The format's versions, and the file that says which one a store has. */
import { BrokerError, quote } from "../../runtime/errors.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { readFile, replaceFile } from "../disk/files.ts";

/** A store keeps this version until it needs a later one, so that it can go back to an older release. */
export const FIRST_FORMAT = 1;
/** Adds the records that remember `keepUnconsumed` and error texts, and timers that move their mark back. */
export const SECOND_FORMAT = 2;
/** Adds the archive, and topics' own policies. */
export const ARCHIVE_FORMAT = 3;
/** The same version has priorities, limits, results and schedules. */
export const JOBS_FORMAT = 3;
/** And attachments, and topics' metadata. */
export const ATTACHMENT_FORMAT = 3;
export const METADATA_FORMAT = 3;
export const NEWEST_FORMAT: number = JOBS_FORMAT;

/** The file is missing until keelmq has finished opening the store once. */
export type FormatFile = number | "missing" | "unreadable";

/** Throws if the store needs a newer keelmq. */
export async function readFormat(disk: Disk, paths: StorePaths): Promise<FormatFile> {
  const text = (await readFile(disk, paths.format))?.toString().trim();
  if (text === undefined) return "missing";
  const version = /^\d+$/.test(text) ? Number(text) : 0;
  if (version > NEWEST_FORMAT) throw newerFormat(paths.format, version);
  // The log's own records carry their version too, so this file can be written again.
  return version >= FIRST_FORMAT ? version : "unreadable";
}

export function versionIn(file: FormatFile): number {
  return typeof file === "number" ? file : FIRST_FORMAT;
}

export function writeFormat(disk: Disk, paths: StorePaths, version: number): Promise<void> {
  return replaceFile(disk, paths.format, `${version}\n`);
}

export function newerFormat(where: string, version: number): BrokerError {
  return new BrokerError("unsupported_format", {
    problem: `${where} has format version ${version}, and this keelmq reads up to ${NEWEST_FORMAT}`,
    remedy: "open the store with a newer keelmq",
  });
}

/** To skip such a record would give a state that its writer never had. */
export function unknownRecord(kind: unknown, logOffset: number): BrokerError {
  return new BrokerError("unsupported_format", {
    problem: `The record at log offset ${logOffset} is a ${quote(kind)}, which this keelmq does not know`,
    remedy: "open the store with a newer keelmq",
  });
}
