/** Logs what a client can make happen at any rate, in a bounded number of lines and a bounded memory. */
import type { Logger } from "@logtape/logtape";
import type { Cancel, Clock } from "./clock.ts";

const PERIOD_MS = 60_000;
const MOST_KINDS = 200;
const MOST_LINES_OF_A_KIND = 20;

export interface Occurrence {
  readonly level: "info" | "warn";
  /** A constant. Values go in `properties`, and must be short, since the last of each kind are kept. */
  readonly template: string;
  readonly properties: Readonly<Record<string, unknown>>;
  /** Occurrences of one template and kind are summed together. A flood of one kind hides no other. */
  readonly kind: string;
  /** Within a kind, only the first occurrence with each subject is printed. */
  readonly subject?: string | undefined;
}

interface Tally {
  readonly printedSubjects: Set<string>;
  unprinted: number;
  last: Occurrence;
}

/** What is new is printed at once. The rest is counted, and at the end of the minute each kind gets one line. */
export class SummedLog implements Disposable {
  readonly #log: Logger;
  readonly #clock: Clock;
  readonly #tallies = new Map<string, Tally>();
  #cancelTimer: Cancel | undefined;

  constructor(log: Logger, clock: Clock) {
    this.#log = log;
    this.#clock = clock;
  }

  note(occurrence: Occurrence): void {
    const { level, template, properties, kind, subject = "" } = occurrence;
    this.#cancelTimer ??= this.#clock.after(PERIOD_MS, () => this.flush(), true);
    const ownKey = `${template}\n${kind}`;
    // Kinds past the bound share one tally for their template.
    const key = this.#tallies.size < MOST_KINDS || this.#tallies.has(ownKey) ? ownKey : template;
    const tally = this.#tallies.get(key) ?? { printedSubjects: new Set(), unprinted: 0, last: occurrence };
    this.#tallies.set(key, tally);
    const { printedSubjects } = tally;
    const fullSubject = `${kind}\n${subject}`;
    if (printedSubjects.size < MOST_LINES_OF_A_KIND && !printedSubjects.has(fullSubject)) {
      printedSubjects.add(fullSubject);
      this.#log[level](template, properties);
    } else {
      tally.unprinted++;
      tally.last = occurrence;
    }
  }

  /** Prints the sums now, and starts afresh. */
  flush(): void {
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
    for (const { unprinted, last } of this.#tallies.values()) {
      if (unprinted === 0) continue;
      this.#log[last.level](`{repeats} more like this within a minute. The last: ${last.template}`, {
        ...last.properties,
        repeats: unprinted,
      });
    }
    this.#tallies.clear();
  }

  [Symbol.dispose](): void {
    this.flush();
  }
}
