import { PROPERTY, type Properties } from "../../api/record/properties.ts";
import { type Hit, precedes } from "../../store/lookup/pairs.ts";

/** Stands for a topic's name in the tally of timers whose topic has been deleted or purged. */
export const ORPHANS = "";

export type TopicTally = [topic: string, count: number, bytes: number];

/** Some timers, and what they count against the quota. */
export interface Tally {
  readonly count: number;
  readonly bytes: number;
  /** The same, by topic. An older release leaves it out, and the timers are then counted again at the next start. */
  readonly topics?: TopicTally[];
}

/** For an event that shares its batch with timers' messages. */
export interface Arrivals {
  /** Where those joined their queues that some group had removed. Format 3. */
  readonly removed?: [topic: string, id: string, position: number][];
}

/** The timers up to and including this one, in order of due time and then log offset, are done. The tally is of those still pending. */
export interface TimersFiredEvent extends Tally, Arrivals {
  readonly type: "timers-fired";
  readonly dueAt: number;
  readonly logOffset: number;
}

/** Timers that will not fire: one that was cancelled or promoted, those of a deleted topic, or those whose records are gone. */
export interface TimersDroppedEvent extends Tally, Arrivals {
  readonly type: "timers-dropped";
  /** Set when no timer below this log offset is pending any more. */
  readonly floor?: number;
}

/**
 * A value that `next` had before it was moved back. Timers before it are done, if their log offset is under
 * `below`.
 */
type EarlierMark = [dueAt: number, logOffset: number, below: number];

export type SavedTimers = [
  dueAt: number,
  logOffset: number,
  floor: number,
  count: number,
  bytes: number,
  ...earlier: EarlierMark[],
];

/** Timers are found on disk, through the index. They take memory for each topic, and none for each timer. */
export class TimerState {
  /** The "mark": every timer before it, by due time and then log offset, has fired. Its `term` is a due time. */
  next: Hit;
  /** No timer's record below this offset is pending: it has fired, been dropped, or been replaced by an older release's copy. */
  floor: number;
  count: number;
  bytes: number;
  /** Set until a recount, if the replay may have met the end of a timer without its record. `count` is then too low. */
  isIncomplete = false;
  /** How many topics this process has seen deleted or purged. */
  orphanings = 0;
  /** One for each time that the clock has gone back past timers that had fired. */
  #earlier: EarlierMark[];
  readonly #byTopic = new Map<string, TopicTally>();

  constructor(
    [term, logOffset, floor, count, bytes, ...earlier]: SavedTimers = [0, 0, 0, 0, 0],
    tallies: readonly TopicTally[] = [],
  ) {
    for (const tally of tallies) this.#tally(...tally);
    this.next = { term, logOffset };
    this.floor = floor;
    this.count = count;
    this.bytes = bytes;
    this.#earlier = earlier;
  }

  get saved(): SavedTimers {
    return [this.next.term, this.next.logOffset, this.floor, this.count, this.bytes, ...this.#earlier];
  }

  get tallies(): TopicTally[] {
    return [...this.#byTopic.values()];
  }

  /** Whether the topics' tallies add up to the total. */
  get isTallied(): boolean {
    return this.tallies.reduce((sum, [, count]) => sum + count, 0) === this.count;
  }

  tallyOf(topic: string): TopicTally {
    return this.#byTopic.get(topic) ?? [topic, 0, 0];
  }

  countOf(topic: string): number {
    return Math.max(0, this.tallyOf(topic)[1]);
  }

  untally(topics: readonly TopicTally[]): void {
    for (const [topic, count, bytes] of topics) this.#tally(topic, -count, -bytes);
  }

  orphan(topic: string): void {
    const [, count, bytes] = this.tallyOf(topic);
    this.orphanings++;
    this.#tally(topic, -count, -bytes);
    this.#tally(ORPHANS, count, bytes);
  }

  /** Whether the timer in this record has yet to fire, unless it was cancelled. */
  isAhead(dueAt: number, logOffset: number): boolean {
    if (logOffset < this.floor || precedes(dueAt, logOffset, this.next)) return false;
    return !this.#earlier.some(
      ([term, markOffset, below]) =>
        logOffset < below && precedes(dueAt, logOffset, { term, logOffset: markOffset }),
    );
  }

  applyRecord(properties: Properties, logOffset: number, weight: number): void {
    const replaced = properties.get(PROPERTY.replaces);
    // An older release copied timers in log order, so a copy shows that every record up to its original has been dealt with.
    if (replaced !== undefined) this.floor = Number(replaced) + 1;
    else {
      if (this.count === 0 && !this.isIncomplete) this.floor = logOffset;
      this.#add(1, weight);
      this.#tally(properties.get(PROPERTY.topic) ?? ORPHANS, 1, weight);
      this.#rewindTo(Number(properties.get(PROPERTY.dueAt)), logOffset);
    }
  }

  apply(event: TimersFiredEvent | TimersDroppedEvent): void {
    if (event.type === "timers-fired") this.next = { term: event.dueAt, logOffset: event.logOffset + 1 };
    else this.floor = Math.max(this.floor, event.floor ?? 0);
    this.#add(-event.count, -event.bytes);
    this.untally(event.topics ?? []);
    if (this.count === 0 && !event.topics) this.#byTopic.clear();
  }

  /** A new timer that is due before the mark moves the mark back to it. */
  #rewindTo(dueAt: number, below: number): void {
    const { term, logOffset } = this.next;
    if (dueAt >= term) return;
    // Only firing gives the mark a log offset. Without one, nothing has fired since it was last moved back.
    if (logOffset > 0) this.#earlier.push([term, logOffset, below]);
    this.#earlier = this.#earlier.filter(([, , end]) => end > this.floor);
    this.next = { term: dueAt, logOffset: 0 };
  }

  #tally(topic: string, count: number, bytes: number): void {
    const [, countBefore, bytesBefore] = this.tallyOf(topic);
    if (countBefore + count === 0 && bytesBefore + bytes === 0) this.#byTopic.delete(topic);
    else this.#byTopic.set(topic, [topic, countBefore + count, bytesBefore + bytes]);
  }

  #add(count: number, bytes: number): void {
    this.count = Math.max(0, this.count + count);
    this.bytes = this.count === 0 ? 0 : Math.max(0, this.bytes + bytes);
  }
}
