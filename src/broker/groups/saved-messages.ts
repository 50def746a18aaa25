/** What a group knows of each retry and dead letter, in memory and in a snapshot. */
import type { QueuePosition } from "./events.ts";

/** Where an error's text is once it has left memory: the `errors` record that holds it, and the text's size. */
export type ErrorLocation = readonly [logOffset: number, bytes: number];

export interface MessageState {
  readonly position: QueuePosition;
  /** Set if it has an order key. See `orderedKeyName`. */
  readonly keyName: string | undefined;
  readonly priority: number;
  attempt: number;
  /** When its lease ends, when it is retried, or when it became a dead letter. */
  dueAt: number;
  /** The newest lease, until its holder settles it. It can be settled late, as long as no other was given. */
  lease: string | undefined;
  /** Set while that lease has not run out. */
  leased: boolean;
  /** Of the newest lease: the name of its holder, and the time past which it cannot be extended. */
  worker: string | undefined;
  timesOutAt: number | undefined;
  /** Whether it has had more than one lease. */
  redelivered: boolean;
  /** Why it last failed. `ErrorReader` gives the text in either case. */
  error: string | ErrorLocation | undefined;
  /**
   * Set once it is held: where its record is, and what that counts against the quota. The record is its own or, if it
   * came from RocketMQ or an older release, a copy.
   */
  copy: [logOffset: number, weight: number] | undefined;
}

export type SavedMessage = [
  QueuePosition,
  attempt: number,
  dueAt: number,
  lease: string | null,
  keyName: string | null,
  error: NonNullable<MessageState["error"]> | null,
  copy: MessageState["copy"] | null,
  redelivered?: boolean,
  priority?: number,
  worker?: string | null,
  timesOutAt?: number | null,
];

function save(message: MessageState): SavedMessage {
  const { position, attempt, dueAt, lease = null, keyName = null, error = null, copy = null } = message;
  const { redelivered, priority } = message;
  const { worker = null, timesOutAt = null } = lease === null ? {} : message;
  const saved = [position, attempt, dueAt, lease, keyName, error, copy, redelivered] as const;
  return priority > 0 || (worker ?? timesOutAt) !== null
    ? [...saved, priority, worker, timesOutAt]
    : [...saved];
}

export function restoredState(saved: SavedMessage): MessageState {
  const [
    position,
    attempt,
    dueAt,
    lease,
    keyName,
    error,
    copy,
    redelivered = attempt > 1,
    priority = 0,
    worker,
    timesOutAt,
  ] = saved;
  return {
    position,
    keyName: keyName ?? undefined,
    priority,
    attempt,
    dueAt,
    lease: lease ?? undefined,
    leased: false,
    redelivered,
    worker: worker ?? undefined,
    timesOutAt: timesOutAt ?? undefined,
    error: error ?? undefined,
    copy: copy ?? undefined,
  };
}

/**
 * Some messages as they were at one instant, to be read once, later. Making it copies only the list of them:
 * until it has been read it is in `unread`, where their owner calls `preserve` before changing one.
 */
export class MessagesSnapshot implements Iterable<SavedMessage> {
  readonly #messages: readonly MessageState[];
  readonly #unread: Set<MessagesSnapshot>;
  readonly #preserved = new Map<MessageState, SavedMessage>();

  constructor(messages: Iterable<MessageState>, unread: Set<MessagesSnapshot>) {
    this.#messages = [...messages];
    this.#unread = unread.add(this);
  }

  preserve(message: MessageState): void {
    if (!this.#preserved.has(message)) this.#preserved.set(message, save(message));
  }

  *[Symbol.iterator](): Iterator<SavedMessage> {
    for (const message of this.#messages) yield this.#preserved.get(message) ?? save(message);
    this.#unread.delete(this);
  }

  toJSON(): SavedMessage[] {
    return [...this];
  }
}
