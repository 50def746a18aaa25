/** The records that make a group what it is. Times are by the wall clock, so that they outlive the process. */
import { LIMITS } from "../../api/limits.ts";
import type { GroupSettings } from "../../api/types.ts";

/** A message's queue and offset, as one number. */
export type Place = number;

export function placeOf(queueId: number, offset: number): Place {
  return offset * LIMITS.queues + queueId;
}

export function offsetOf(place: Place): number {
  return Math.floor(place / LIMITS.queues);
}

export function queueIdOf(place: Place): number {
  return place - offsetOf(place) * LIMITS.queues;
}

export interface GroupName {
  readonly topic: string;
  readonly group: string;
}

/** Makes a group, or changes its settings. */
export interface PutEvent extends GroupName {
  readonly type: "group";
  readonly settings: GroupSettings;
  /** For a new group: what marks its receipts, and where it starts in each queue. */
  readonly secret?: string;
  readonly cursors?: number[];
  readonly unplaced?: number[];
}

export interface LeaseEvent extends GroupName {
  readonly type: "lease";
  readonly lease: string;
  readonly until: number;
  /** Where the cursors that moved now stand. */
  readonly cursors: Place[];
  /** First deliveries: a place, or with an order key a place and its chain. */
  readonly fresh: (Place | [Place, chain: string])[];
  /** First deliveries from behind an order key. */
  readonly unblocked?: [Place, chain: string][];
  readonly again?: Place[];
  /** Messages that the cursors passed because their order key was busy. */
  readonly blocked?: [chain: string, first: Place, last: Place, count: number][];
}

export interface SettleEvent extends GroupName {
  readonly type: "settle";
  readonly ack?: Place[];
  readonly retry?: [Place, dueAt: number, error?: string][];
  readonly extend?: [Place, until: number][];
  readonly dead?: [Place, deadAt: number, error?: string][];
  readonly release?: Place[];
}

/** Messages that went, by retention or by a repair, before the group had settled them. */
export interface ExpireEvent extends GroupName {
  readonly type: "expire";
  readonly cursors: Place[];
  readonly pending: Place[];
  readonly dead: Place[];
  /** Chains with nothing left behind their head. */
  readonly chains: string[];
}

export interface DeadLettersEvent extends GroupName {
  readonly type: "redrive" | "discard";
  /** Left out, it means all. */
  readonly places?: Place[];
}

export interface SeekEvent extends GroupName {
  readonly type: "seek";
  readonly cursors: number[];
}

export interface SwitchEvent extends GroupName {
  readonly type: "pause" | "resume" | "group-deleted";
}

/** A RocketMQ consumer has come this far. Unlike a seek, it leaves retries alone. */
export interface OffsetsEvent extends GroupName {
  readonly type: "offsets";
  readonly cursors: Place[];
}

/** A RocketMQ consumer, which holds no lease, has failed on a message. */
export interface SentBackEvent extends GroupName {
  readonly type: "sent-back";
  readonly place: Place;
  readonly attempt: number;
  readonly dueAt: number;
}

/** The error texts of some retries and dead letters, which are read from this record from now on. Format 2. */
export interface ErrorsEvent extends GroupName {
  readonly type: "errors";
  readonly pending?: [Place, error: string][];
  readonly dead?: [Place, error: string][];
}

export type GroupEvent =
  | PutEvent
  | LeaseEvent
  | SettleEvent
  | ExpireEvent
  | DeadLettersEvent
  | SeekEvent
  | SwitchEvent
  | OffsetsEvent
  | SentBackEvent
  | ErrorsEvent;
