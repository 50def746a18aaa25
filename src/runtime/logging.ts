import { getLogger, type Logger } from "@logtape/logtape";

/**
 * A named logger under the LogTape category `keelmq`. The executable attaches a sink; a program that
 * imports keelmq attaches its own. Values go in as properties, never into the template.
 */
export function logger(...name: string[]): Logger {
  return getLogger(["keelmq", ...name]);
}
