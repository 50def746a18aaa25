import { constants } from "node:os";
import process from "node:process";
import { isSignalIgnored } from "../../ffi/libc.ts";

/** The signals that ask a command to stop. Under `nohup`, SIGHUP is not one: a listener would undo that. */
export function stopSignals(): NodeJS.Signals[] {
  return isSignalIgnored(constants.signals.SIGHUP) ? ["SIGTERM", "SIGINT"] : ["SIGTERM", "SIGINT", "SIGHUP"];
}

/** Linux drops a signal for which PID 1 has no handler, so in a container a command must end itself. */
export function obeySignalsAsInit(): void {
  if (process.pid !== 1) return;
  for (const name of stopSignals()) {
    process.on(name, () => {
      const isHandledElsewhere = process.listenerCount(name) > 1;
      if (!isHandledElsewhere) process.exit(128 + constants.signals[name]);
    });
  }
}
