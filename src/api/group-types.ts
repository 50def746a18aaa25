/** The public types of groups, workers and transactions. */
import type { Duration, Time } from "../runtime/units.ts";
import type { Message, MessageJson } from "./message-types.ts";
import type { ListOptions } from "./topic-types.ts";

/** The oldest message that is kept, the next to be sent, or the first stored at or after a time. */
export type Position = "earliest" | "latest" | Time;

/** At most `max` deliveries in any stretch of time as long as `per`. */
export interface Rate<Per = Duration> {
  readonly max: number;
  readonly per: Per;
}

/** What the broker holds a group to, over all its workers. `null` takes one away. */
export interface GroupLimits {
  /** Ends an attempt after this long, whatever its renewals. It counts as a failure. */
  readonly timeout?: Duration | null | undefined;
  /** How many messages may be leased at once. */
  readonly maxLeased?: number | null | undefined;
  /** How many of one `orderKey` may be leased at once. The default, 1, keeps their order. */
  readonly perKey?: number | null | undefined;
  /** Retries count as deliveries. Waiting for the rate uses no attempt. */
  readonly rate?: Rate | null | undefined;
  /** A rate for each `orderKey`. */
  readonly keyRate?: Rate | null | undefined;
}

/** What is left out keeps its value in a group that exists. */
export interface GroupOptions extends GroupLimits {
  /** Counts only when the group is made. The default is `"earliest"`. */
  readonly from?: Position | undefined;
  /** Only messages with one of these tags are delivered. An empty list lets all through. */
  readonly tags?: readonly string[] | undefined;
  /** How long a receiver has before the message goes to another. The default is 30 s, the most 12 hours. */
  readonly lease?: Duration | undefined;
  /** After this many deliveries a message becomes a dead letter. The default is 16. */
  readonly maxAttempts?: number | undefined;
  /** The wait before a retry doubles from `initial` (1 s) up to `max` (10 minutes), less up to a quarter. */
  readonly backoff?:
    | { readonly initial?: Duration | undefined; readonly max?: Duration | undefined }
    | undefined;
  /** Dead letters are sent on to this topic, and leave the group. While it is missing, they stay. `null` takes it away. */
  readonly deadLetterTopic?: string | null | undefined;
  /** A leased or retrying message expires with its topic's retention. By default it is kept until it is settled. */
  readonly retriesExpire?: boolean | undefined;
}

/** Durations are in milliseconds. */
export interface GroupSettings {
  readonly tags: readonly string[];
  readonly lease: number;
  readonly maxAttempts: number;
  readonly backoff: { readonly initial: number; readonly max: number };
}

export interface GroupInfo extends GroupSettings {
  readonly topic: string;
  readonly name: string;
  /** In milliseconds, as is each `per`. */
  readonly timeout: number | null;
  readonly maxLeased: number | null;
  readonly perKey: number;
  readonly rate: Rate<number> | null;
  readonly keyRate: Rate<number> | null;
  /** Left out unless it is set, as is `retriesExpire`. */
  readonly deadLetterTopic?: string;
  readonly retriesExpire?: true;
  readonly paused: boolean;
  /** Messages not yet settled, the leased and the retrying among them. With `tags`, only those that match. */
  readonly lag: number;
  readonly leased: number;
  readonly retrying: number;
  readonly dead: number;
  /** Messages that retention took before the group had settled them. */
  readonly expired: number;
  /** Messages that the group passed over, because they had none of its `tags` at the time. */
  readonly filtered: number;
  /** The store time of the oldest message not yet settled. */
  readonly oldestPendingAt: number | null;
  /** Set when that message has used half its retention, and nothing will keep it. */
  readonly atRisk: boolean;
}

export interface ReceiveOptions {
  /** The default is 1, the most 1,000. */
  readonly max?: number | undefined;
  /** How long to wait when there is nothing to deliver; at most 5 minutes. */
  readonly wait?: Duration | undefined;
  /** In place of the group's own. With `"none"`, the messages use an attempt and can be delivered again at once. */
  readonly lease?: Duration | undefined;
  /** Several messages of one `orderKey` may come together, in order. The key then gives no new one until all are settled. */
  readonly keyBatch?: boolean | undefined;
  /** Fails with `topic_not_found` or `group_not_found`, where it would otherwise make them. */
  readonly mustExist?: boolean | undefined;
  /** The receiver's name, for `workers` and for the state of the jobs that it leases. */
  readonly worker?: string | undefined;
  /** Ends the wait, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

interface LeaseFields {
  /** Settles this delivery, and no later one. */
  readonly receipt: string;
  /** From 1. */
  readonly attempt: number;
  readonly leaseUntil: number;
  /** How many milliseconds this attempt may take, if the group has a `timeout`. */
  readonly timeout?: number | undefined;
  /** Why the attempt before this one failed. */
  readonly lastError?: string | undefined;
  /** From attempt 2: when attempt 1 began. It is not stored, so after a restart it is the first since then. */
  readonly firstLeasedAt?: number | undefined;
}

export interface DeliveryJson extends MessageJson, LeaseFields {}

export interface Delivery extends Message, LeaseFields {
  toJSON(): DeliveryJson;
}

export interface Settlement {
  /**
   * A `result` is JSON of at most 64 KiB. It is stored with its acknowledgement or not at all.
   * A lease that has run out still acknowledges until the next delivery, except with `unlessLapsed`.
   * With `anyAttempt`, here and in `extend`, a receipt also acts on its message's later deliveries.
   */
  readonly ack?:
    | readonly (
        | string
        | {
            readonly receipt: string;
            readonly result?: unknown;
            readonly unlessLapsed?: boolean | undefined;
            readonly anyAttempt?: boolean | undefined;
          }
      )[]
    | undefined;
  /** After `delay`, or else the group's backoff. On the last attempt, the message becomes a dead letter. */
  readonly retry?:
    | readonly {
        readonly receipt: string;
        readonly delay?: Duration | undefined;
        readonly error?: string | undefined;
      }[]
    | undefined;
  /** `lease` runs from now, and is the group's own if left out; `"none"` ends it. `progress` is JSON of at most 64 KiB. */
  readonly extend?:
    | readonly {
        readonly receipt: string;
        readonly lease?: Duration | undefined;
        readonly progress?: unknown;
        readonly anyAttempt?: boolean | undefined;
      }[]
    | undefined;
  readonly dead?: readonly { readonly receipt: string; readonly error?: string | undefined }[] | undefined;
  /** Hands messages back untried: they are delivered again, at once or after `delay`, and the attempt does not count. */
  readonly release?:
    | readonly (string | { readonly receipt: string; readonly delay?: Duration | undefined })[]
    | undefined;
}

export interface Settled {
  readonly failed: { readonly receipt: string; readonly code: "lease_lost" }[];
}

interface DeadFields {
  readonly attempts: number;
  readonly lastError?: string | undefined;
  readonly deadAt: number;
}

export interface DeadLetterJson extends MessageJson, DeadFields {}

export interface DeadLetter extends Message, DeadFields {
  toJSON(): DeadLetterJson;
}

export interface DeadOptions {
  /** The default is 100, the most 1,000. */
  readonly limit?: number | undefined;
  readonly cursor?: string | undefined;
}

export interface DeadLetters {
  /** In the order they died. */
  readonly messages: DeadLetter[];
  /** Set if there are more. */
  readonly cursor?: string;
}

export interface DeadSelection {
  /** Left out, it means every dead letter of the group. */
  readonly ids?: readonly string[] | undefined;
}

export interface SeekOptions {
  readonly to: Position;
  /** Only say what would happen. */
  readonly dryRun?: boolean | undefined;
  /** Fails with `more_than_expected`, and moves nothing, if it would skip more messages than this. */
  readonly maxSkipped?: number | undefined;
  /** The same for messages that it would replay. */
  readonly maxReplayed?: number | undefined;
}

export interface Sought {
  /** Unsettled messages that will now never be delivered. */
  readonly skipped: number;
  /** Settled messages that will be delivered again. */
  readonly replayed: number;
}

export interface Transaction {
  readonly id: string;
  readonly topic: string;
  readonly preparedAt: number;
  /** When it is rolled back, if it is still open. */
  readonly expiresAt: number;
}

export interface JobContext {
  /** Aborts when the attempt times out, the job is removed, the lease is lost, or `stop` runs out of time. */
  readonly signal: AbortSignal;
}

/** What a worker gives its handler. */
export interface AttemptContext extends JobContext {
  /** Stores JSON of at most 64 KiB with the job, in the background. The newest value is stored before the job ends. */
  readonly progress: (value: unknown) => void;
}

/** Returning acknowledges the message, and throwing retries it. */
export type ConsumeHandler = (message: Delivery, context: AttemptContext) => unknown;

/** A handler that needs no `progress`, so that a test or a wrapper can call it with a signal alone. */
export type Handler = (message: Delivery, context: JobContext) => unknown;

export interface ConsumeOptions extends GroupOptions {
  /** How many handlers may run at once. The default is 1. */
  readonly concurrency?: number | undefined;
  /** For `workers`, and for the state of its jobs. The default is `host:process:number`. */
  readonly name?: string | undefined;
  /** Told of each throw from the handler, with its message, and of each failure to reach the broker. */
  readonly onError?: ((error: unknown, message?: Delivery) => void) | undefined;
}

export interface Worker extends AsyncDisposable {
  /** Resolves once the worker has been stopped. Rejects, with the broker's refusal, if it had to end by itself. */
  readonly ended: Promise<void>;
  /** Finishes what is running. After `timeout` (30 s) it aborts the rest, and hands their messages back. */
  stop(options?: { readonly timeout?: Duration | undefined }): Promise<void>;
}

/** The part of a broker that hands out work. Delivery is at least once. */
export interface WorkQueue {
  /** Makes a group, and its topic if need be, or changes its settings. */
  putGroup(topic: string, group: string, options?: GroupOptions): Promise<GroupInfo>;
  group(topic: string, group: string): Promise<GroupInfo>;
  /** The groups of one topic, or of all, sorted by topic and then by name. */
  groups(topic?: string, options?: ListOptions): Promise<GroupInfo[]>;
  deleteGroup(topic: string, group: string): Promise<void>;
  /** Leases messages. A first receive makes the group, from the earliest message. */
  receive(topic: string, group: string, options?: ReceiveOptions): Promise<{ messages: Delivery[] }>;
  /** A repeated ack succeeds. A receipt that this group never gave fails the whole call, which changes nothing. */
  settle(topic: string, group: string, settlement: Settlement): Promise<Settled>;
  dead(topic: string, group: string, options?: DeadOptions): Promise<DeadLetters>;
  /** Delivers dead letters again, to this group alone, from attempt 1. */
  redrive(topic: string, group: string, selection?: DeadSelection): Promise<{ redriven: number }>;
  discard(topic: string, group: string, selection?: DeadSelection): Promise<{ discarded: number }>;
  /** Moves the group. It ends leases and retries. A dead letter stays, until it has been replayed and acknowledged. */
  seek(topic: string, group: string, options: SeekOptions): Promise<Sought>;
  /** Stops deliveries. What is leased can still be settled. */
  pause(topic: string, group: string): Promise<GroupInfo>;
  resume(topic: string, group: string): Promise<GroupInfo>;
}
