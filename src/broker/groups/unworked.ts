import { offsetOf, POSITION_STEP, positionOf, type QueuePosition, queueIdOf } from "./events.ts";

/** A look-up goes through all of them. */
const MOST_STRETCHES = 20_000;
/** Of those whose messages have all passed their retention. */
const MOST_GONE_STRETCHES = 1000;
const MOST_FILTERS = 64;

export type LogRange = readonly [from: number, to: number];

/** Neighbouring messages of one queue that left a group in the same way. */
export interface Stretch {
  readonly how: "skipped" | "removed" | "expired";
  readonly first: QueuePosition;
  readonly last: QueuePosition;
  /** If given, only the messages of this priority, and of this order key. */
  readonly priority?: number | undefined;
  readonly keyName?: string | undefined;
  /** Where their records lay, by which an id is known after its record has gone. */
  readonly logRange?: LogRange | undefined;
}

/** Tags that a group had until its cursors stood at these offsets. */
type Filter = readonly [tags: readonly string[], ends: readonly number[]];

export interface SavedUnworked {
  readonly stretches?: readonly Stretch[];
  readonly filters?: readonly Filter[];
  readonly forgottenBelow?: readonly number[];
}

/**
 * The messages that left a group unworked. Any other that it has passed, and no longer tracks, is done. Pure.
 * Invariant: whatever it has to let go of raises `forgottenBelow`, so that no such message is taken for done.
 */
export class Unworked {
  /** Oldest first. An entry of either list is replaced and never changed, so a snapshot can share it. */
  #stretches: Stretch[];
  #filters: Filter[];
  /** An offset for each queue. */
  #forgottenBelow: readonly number[];

  constructor({ stretches = [], filters = [], forgottenBelow = [] }: SavedUnworked = {}) {
    this.#stretches = [...stretches];
    this.#filters = [...filters];
    this.#forgottenBelow = forgottenBelow;
  }

  /** Undefined if there is nothing to save. */
  get saved(): SavedUnworked | undefined {
    const parts = {
      stretches: this.#stretches,
      filters: this.#filters,
      forgottenBelow: this.#forgottenBelow,
    };
    const used = Object.entries(parts).flatMap(([name, list]) =>
      list.length > 0 ? [[name, [...list]]] : [],
    );
    return used.length > 0 ? Object.fromEntries(used) : undefined;
  }

  add(stretch: Stretch): void {
    if (stretch.last < stretch.first) return;
    const stretches = this.#stretches;
    const before = stretches.at(-1);
    if (before && continues(stretch, before)) {
      const logRange = before.logRange && ([before.logRange[0], (stretch.logRange as LogRange)[1]] as const);
      stretches[stretches.length - 1] = { ...before, last: stretch.last, logRange };
    } else if (stretches.push(stretch) > MOST_STRETCHES) {
      for (const { last } of stretches.splice(0, MOST_STRETCHES / 100))
        this.#forgetBelow(queueIdOf(last), offsetOf(last) + 1);
    }
  }

  /** The group is about to get other tags. */
  endFilter(tags: readonly string[], cursors: readonly number[]): void {
    const ends = this.#filters.at(-1)?.[1] ?? [];
    if (cursors.every((offset, queueId) => offset <= (ends[queueId] ?? 0))) return;
    if (this.#filters.push([tags, [...cursors]]) <= MOST_FILTERS) return;
    for (const [queueId, end] of (this.#filters.shift() as Filter)[1].entries())
      this.#forgetBelow(queueId, end);
  }

  /** The tags that the group had when it passed a position. Undefined if those are its present ones. */
  tagsAt(position: QueuePosition): readonly string[] | undefined {
    return this.#filters.find(([, ends]) => offsetOf(position) < (ends[queueIdOf(position)] ?? 0))?.[0];
  }

  howItLeft(
    position: QueuePosition,
    priority: number,
    keyName: string | undefined,
  ): Stretch["how"] | undefined {
    return this.#stretches.findLast(
      (stretch) =>
        position >= stretch.first &&
        position <= stretch.last &&
        queueIdOf(position) === queueIdOf(stretch.first) &&
        (stretch.priority ?? priority) === priority &&
        (stretch.keyName ?? keyName) === keyName,
    )?.how;
  }

  isForgotten(position: QueuePosition): boolean {
    return position >= 0 && offsetOf(position) < (this.#forgottenBelow[queueIdOf(position)] ?? 0);
  }

  /**
   * For a topic of one queue, which now starts at `minOffset`. An id holds the log offset of its message's first record,
   * and a delayed message that lay among these may have joined the queue later. So this holds only until more has gone.
   */
  hadRecordAt(logOffset: number, minOffset: number): boolean {
    return this.#stretches.some(
      ({ last, logRange }) =>
        logRange && logOffset >= logRange[0] && logOffset < logRange[1] && offsetOf(last) + 1 >= minOffset,
    );
  }

  /** For a seek: what lies at or past the cursors will be delivered again. */
  forgetFrom(cursors: readonly number[]): void {
    const cut = (ends: readonly number[]): number[] =>
      ends.map((end, queueId) => Math.min(end, cursors[queueId] ?? 0));
    this.#filters = this.#filters.map(([tags, ends]) => [tags, cut(ends)]);
    this.#forgottenBelow = cut(this.#forgottenBelow);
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
    [this.#stretches, this.#filters, this.#forgottenBelow] = [[], [], []];
  }

  #forgetBelow(queueId: number, offset: number): void {
    const before = this.#forgottenBelow;
    const length = Math.max(before.length, queueId + 1);
    this.#forgottenBelow = Array.from({ length }, (_, each) =>
      Math.max(before[each] ?? 0, each === queueId ? offset : 0),
    );
  }
}

function continues(next: Stretch, before: Stretch): boolean {
  return (
    next.first === before.last + POSITION_STEP &&
    next.how === before.how &&
    next.priority === before.priority &&
    next.keyName === before.keyName &&
    (next.logRange === undefined) === (before.logRange === undefined)
  );
}
