import type { Clock } from "../../runtime/clock.ts";
import { type BrokerError, quote } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { SummedLog } from "../../runtime/summed-log.ts";
import type { GroupName } from "./events.ts";
import type { Group } from "./group.ts";

/** Told of each new dead letter, within the write that records it. */
export type OnDeath = (group: Group, error: string | undefined) => void;

/** Warns of dead letters. A group whose every job fails fills a few lines a minute, and not the log. */
export class DeadLetterLog {
  readonly #lines: SummedLog;

  constructor(clock: Clock, stopping: AbortSignal) {
    this.#lines = new SummedLog(logger("broker", "groups"), clock);
    stopping.addEventListener("abort", () => this.#lines.flush());
  }

  note({ topic, group }: GroupName, error: string | undefined): void {
    // The rest of an error is usually its stack, which the dead letter keeps.
    const cause = error ? quote(error.split("\n", 1)[0]) : "no error was given";
    this.#lines.note({
      level: "warn",
      template: "A message of {topic} is a dead letter of {group}: {cause}",
      properties: { topic, group, cause },
      kind: `${topic}/${group}`,
      subject: cause,
    });
  }

  noteStuck({ id, settings }: Group, refusal: BrokerError): void {
    this.#lines.note({
      level: "warn",
      template: "Dead letters of {topic} stay with {group}, since {target} did not take them: {reason}",
      properties: { ...id, target: settings.deadLetterTopic, reason: refusal.message },
      kind: `${id.topic}/${id.group}`,
      subject: refusal.code,
    });
  }
}
