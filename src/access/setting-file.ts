import { readFileSync } from "node:fs";
import { BrokerError, messageOf, quote } from "../runtime/errors.ts";

/** The text of a file that a setting names, less any byte-order mark. */
export function readSettingFile(kind: string, path: string): string {
  try {
    return new TextDecoder().decode(readFileSync(path));
  } catch (cause) {
    throw new BrokerError("invalid_setting", {
      problem: `Cannot read the ${kind} file ${quote(path)}: ${messageOf(cause)}`,
      remedy: "check the path, and that this user may read it",
      cause,
    });
  }
}
