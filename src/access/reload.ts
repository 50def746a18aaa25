import { messageOf } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";

const log = logger("access");

/** Credentials that come from files, and can be read again while the broker serves. */
export interface Reloadable {
  /** As in "Read the tokens again". */
  readonly what: string;
  /** If it fails, the old ones stay in force. */
  reload(): void | Promise<void>;
}

/** A bad file does not hold up the others. Each outcome is logged, and the first failure is thrown at the end. */
export async function reloadAll(parts: readonly Reloadable[]): Promise<void> {
  if (parts.length === 0) log.info("There is no token file, key file, ACL file or certificate to read again");
  const failures: unknown[] = [];
  for (const { what, reload } of parts) {
    try {
      await reload();
      log.info("Read the {what} again", { what });
    } catch (error) {
      log.error("Kept the old {what}: {reason}", { what, reason: messageOf(error) });
      failures.push(error);
    }
  }
  if (failures.length > 0) throw failures[0];
}
