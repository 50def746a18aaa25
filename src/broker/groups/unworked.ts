import { offsetOf, POSITION_STEP, positionOf, type QueuePosition, queueIdOf } from "./events.ts";

const MOST_STRETCHES = 100_000;
/** Of those whose messages have all passed their retention. */
const MOST_GONE_STRETCHES = 1000;

export type LogRange = readonly [from: number, to: number];

/** Neighbouring messages of one queue that left a group in the same way. */
export interface Stretch {
  /** `done` takes back what an earlier stretch says. */
  readonly state: "skipped" | "expired" | "done";
  readonly first: QueuePosition;
  readonly last: QueuePosition;
  /** If given, only the messages of this priority, and of this order key. */
  readonly priority?: number | undefined;
  readonly keyName?: string | undefined;
  /** Where their records lay, by which an id is known after its record has gone. */
  readonly logRange?: LogRange | undefined;
}

/** The messages that left a group unworked. Any other that it has passed, and no longer tracks, is done. Pure. */
export class Unworked {
  /** Oldest first. A stretch is replaced and never changed, so a snapshot can share it. */
  #stretches: Stretch[];

  constructor(saved: readonly Stretch[] = []) {
    this.#stretches = [...saved];
  }

  get saved(): Stretch[] {
    return [...this.#stretches];
  }

  add(stretch: Stretch): void {
    if (stretch.last < stretch.first) return;
    const stretches = this.#stretches;
    const before = stretches.at(-1);
    if (before && continues(stretch, before)) {
      const logRange = before.logRange && ([before.logRange[0], (stretch.logRange as LogRange)[1]] as const);
      stretches[stretches.length - 1] = { ...before, last: stretch.last, logRange };
    } else if (stretches.push(stretch) > MOST_STRETCHES) stretches.splice(0, MOST_STRETCHES / 100);
  }

  stateOf(
    position: QueuePosition,
    priority: number,
    keyName: string | undefined,
  ): Stretch["state"] | undefined {
    return this.#stretches.findLast(
      (stretch) =>
        position >= stretch.first &&
        position <= stretch.last &&
        queueIdOf(position) === queueIdOf(stretch.first) &&
        (stretch.priority ?? priority) === priority &&
        (stretch.keyName ?? keyName) === keyName,
    )?.state;
  }

  /**
   * For a topic of one queue, which now starts at `minOffset`. An id holds the log offset of its message's first record,
   * and a delayed message that lay among these may have joined the queue later. So this holds only until more has gone.
   */
  hadRecordAt(logOffset: number, minOffset: number): boolean {
    return this.#stretches.some(
      ({ last, logRange: [from, to] = [0, 0] }) =>
        logOffset >= from && logOffset < to && offsetOf(last) + 1 >= minOffset,
    );
  }

  /** For a seek: what lies at or past the cursors will be delivered again. */
  forgetFrom(cursors: readonly number[]): void {
    this.#stretches = this.#stretches.flatMap((stretch) => {
      const queueId = queueIdOf(stretch.first);
      const last = Math.min(stretch.last, positionOf(queueId, (cursors[queueId] ?? 0) - 1));
      return last < stretch.first ? [] : last === stretch.last ? stretch : { ...stretch, last };
    });
  }

  forgetGone(minOffsetOf: (queueId: number) => number): void {
    let left = MOST_GONE_STRETCHES;
    if (this.#stretches.length <= left) return;
    const isKept = ({ last }: Stretch): boolean =>
      offsetOf(last) >= minOffsetOf(queueIdOf(last)) || left-- > 0;
    this.#stretches = this.#stretches.toReversed().filter(isKept).reverse();
  }

  clear(): void {
    this.#stretches = [];
  }
}

function continues(next: Stretch, before: Stretch): boolean {
  return (
    next.first === before.last + POSITION_STEP &&
    next.state === before.state &&
    next.priority === before.priority &&
    next.keyName === before.keyName &&
    (next.logRange === undefined) === (before.logRange === undefined)
  );
}
