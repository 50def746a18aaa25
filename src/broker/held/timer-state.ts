import { PROPERTY, type Properties } from "../../store/format/properties.ts";
import { type Hit, precedes } from "../../store/lookup/pairs.ts";

/** The timers up to and including this one, in order of due time and then log offset, are done. */
export interface TimersFiredEvent {
  readonly type: "timers-fired";
  readonly dueAt: number;
  readonly logOffset: number;
  /** Of those, the ones that were still counted as pending. */
  readonly count: number;
  readonly bytes: number;
}

/** Timers that will not fire: one that was cancelled, or those of a deleted topic. */
export interface TimersDroppedEvent {
  readonly type: "timers-dropped";
  readonly count: number;
  readonly bytes: number;
  /** Set when every timer below this log offset has now been dropped or copied. */
  readonly floor?: number;
}

export type SavedTimers = [dueAt: number, logOffset: number, floor: number, count: number, bytes: number];

/** Timers are found on disk, through the index. This is all the memory they take, however many there are. */
export class TimerState {
  /** The first timer that has not fired can be no earlier than this. Its `term` is the due time. */
  next: Hit;
  /** A timer's record below this offset has been replaced by a copy. */
  floor: number;
  count: number;
  bytes: number;

  constructor([term, logOffset, floor, count, bytes]: SavedTimers = [0, 0, 0, 0, 0]) {
    this.next = { term, logOffset };
    this.floor = floor;
    this.count = count;
    this.bytes = bytes;
  }

  get saved(): SavedTimers {
    return [this.next.term, this.next.logOffset, this.floor, this.count, this.bytes];
  }

  /** Whether the timer in this record has yet to fire, unless it was cancelled. */
  isAhead(dueAt: number, logOffset: number): boolean {
    return logOffset >= this.floor && !precedes(dueAt, logOffset, this.next);
  }

  applyRecord(properties: Properties, weight: number): void {
    const replaced = properties.get(PROPERTY.replaces);
    // Copies are made in log order, so each one accounts for all the timers before its original.
    if (replaced === undefined) this.#add(1, weight);
    else this.floor = Number(replaced) + 1;
  }

  apply(event: TimersFiredEvent | TimersDroppedEvent): void {
    if (event.type === "timers-fired") this.next = { term: event.dueAt, logOffset: event.logOffset + 1 };
    else this.floor = Math.max(this.floor, event.floor ?? 0);
    this.#add(-event.count, -event.bytes);
  }

  #add(count: number, bytes: number): void {
    this.count = Math.max(0, this.count + count);
    this.bytes = this.count === 0 ? 0 : Math.max(0, this.bytes + bytes);
  }
}
