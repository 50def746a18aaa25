/** The records that make a group what it is. Times are by the wall clock, so that they outlive the process. */
import type { Settings } from "./options.ts";

/** A message's queue and offset, as one number. */
export type QueuePosition = number;

/** What separates two neighbouring offsets of a queue. Positions are stored, so this is part of the disk format. */
export const POSITION_STEP = 1024;

export function positionOf(queueId: number, offset: number): QueuePosition {
  return offset * POSITION_STEP + queueId;
}

export function offsetOf(position: QueuePosition): number {
  return Math.floor(position / POSITION_STEP);
}

export function queueIdOf(position: QueuePosition): number {
  return position - offsetOf(position) * POSITION_STEP;
}

export interface GroupName {
  readonly topic: string;
  readonly group: string;
}

/** Makes a group, or changes its settings. */
export interface PutEvent extends GroupName {
  readonly type: "group";
  readonly settings: Settings;
  /** For a new group: the secret in the checksum of its receipts, and its first offset in each queue. */
  readonly secret?: string;
  readonly cursors?: number[];
  readonly unplaced?: number[];
}

export interface LeaseEvent extends GroupName {
  readonly type: "lease";
  readonly lease: string;
  readonly until: number;
  /** Where the cursors that moved now stand. */
  readonly cursors: QueuePosition[];
  /** First deliveries. A message with an order key has the name of that key beside its position. */
  readonly fresh: (QueuePosition | [QueuePosition, keyName: string | null, priority?: number])[];
  /** First deliveries of messages that had been blocked behind their order key. */
  readonly unblocked?: [QueuePosition, keyName: string, priority?: number][];
  readonly again?: QueuePosition[];
  /** Messages that the cursors passed because their order key was busy. */
  readonly blocked?: [
    keyName: string,
    first: QueuePosition,
    last: QueuePosition,
    count: number,
    priority?: number,
  ][];
  /** Where the priorities' cursors now stand, and by how much the count of what each has taken changes. */
  readonly ahead?: (readonly [priority: number, QueuePosition, change: number])[];
  /** Those in `fresh` and `unblocked` that had been removed, and so are not delivered. */
  readonly dropped?: QueuePosition[];
  readonly worker?: string;
  readonly timesOutAt?: number;
  /** The time of the deliveries, if the group has a rate. */
  readonly at?: number;
  /** The topic is compacted, so a blocked message that is missing was superseded, and has not expired. */
  readonly compacts?: true;
}

export interface SettleEvent extends GroupName {
  readonly type: "settle";
  readonly ack?: QueuePosition[];
  readonly retry?: [QueuePosition, dueAt: number, error?: string][];
  readonly extend?: [QueuePosition, until: number][];
  readonly dead?: [QueuePosition, deadAt: number, error?: string][];
  readonly release?: (QueuePosition | [QueuePosition, dueAt: number])[];
  /** For each queue, the first job in `ack` that has a result and had waited long. Format 3. */
  readonly late?: (readonly [QueuePosition, atMs: number])[];
}

/** Messages that went, by retention or by a repair, before the group had settled them. */
export interface ExpireEvent extends GroupName {
  readonly type: "expire";
  readonly cursors: QueuePosition[];
  readonly pending: QueuePosition[];
  readonly dead: QueuePosition[];
  /** The names of the order keys whose blocked messages are all gone. */
  readonly chains: (string | [keyName: string, priority: number])[];
  /** How many of the offsets that the cursors pass had no message to lose: it was erased, superseded or taken ahead. */
  readonly holes?: number;
  readonly ahead?: LeaseEvent["ahead"];
  /** In a topic of one queue: where the records that its cursor passes lay in the log. */
  readonly logRange?: readonly [from: number, to: number];
  readonly compacts?: LeaseEvent["compacts"];
}

export interface DeadLettersEvent extends GroupName {
  readonly type: "redrive" | "discard";
  /** The positions of the dead letters. Left out, it means all. */
  readonly places?: QueuePosition[];
}

export interface SeekEvent extends GroupName {
  readonly type: "seek";
  readonly cursors: number[];
}

export interface SwitchEvent extends GroupName {
  readonly type: "pause" | "resume" | "group-deleted";
}

/** A RocketMQ consumer has stored its offsets. Unlike a seek, this leaves retries alone. */
export interface OffsetsEvent extends GroupName {
  readonly type: "offsets";
  readonly cursors: QueuePosition[];
}

/** A RocketMQ consumer, which holds no lease, has failed on a message. */
export interface SentBackEvent extends GroupName {
  readonly type: "sent-back";
  readonly place: QueuePosition;
  readonly attempt: number;
  readonly dueAt: number;
}

/** The error texts of some retries and dead letters, which are read from this record from now on. Format 2. */
export interface ErrorsEvent extends GroupName {
  readonly type: "errors";
  readonly pending?: [QueuePosition, error: string][];
  readonly dead?: [QueuePosition, error: string][];
}

/** Retries and dead letters that are about to be hidden from readers, and stay for their group. Format 3. */
export interface HeldEvent extends GroupName {
  readonly type: "held";
  readonly places: [QueuePosition, logOffset: number, weight: number][];
}

/** Erased messages, which every group of the topic lets go of. Format 3. */
export interface ForgetEvent {
  readonly type: "forget";
  readonly topic: string;
  readonly messages: [QueuePosition, keyName?: string | null, tag?: string | null, priority?: number][];
}

/** A job is taken from one group. It has a `place` or, while it is delayed, an `id` and a `dueAt`. Format 3. */
export interface RemoveEvent extends GroupName {
  readonly type: "remove";
  readonly place?: QueuePosition;
  /** The group has yet to deliver it, and is to drop it then. */
  readonly isUnreached?: true;
  readonly id?: string;
  readonly dueAt?: number;
}

export type GroupEvent =
  | RemoveEvent
  | HeldEvent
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

/** Priority 0 is left out, as in the formats that have no other. */
export function withPriority<Entry extends readonly unknown[]>(
  entry: Entry,
  priority: number,
): [...Entry, priority?: number] {
  return (priority > 0 ? [...entry, priority] : entry) as [...Entry, priority?: number];
}
