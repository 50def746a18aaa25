/** What is known of a topic that has a policy, and when each of its messages may, or must, be hidden. */
import assert from "node:assert/strict";
import type { Message, TopicInfo, TopicPolicy } from "../../src/api/types.ts";
import type { BrokerSettings } from "../../src/broker/settings.ts";
import { type Fact, holds, isPossible } from "./calls.ts";
import type { Life } from "./workload.ts";

/** Each group's tags. */
export const GROUPS = { every: [], red: ["red"] } satisfies Record<string, string[]>;
export type GroupName = keyof typeof GROUPS;

/** With the one name of its metadata that the workload sets. */
export interface ModelPolicy extends Omit<TopicPolicy, "dedupWindow" | "dedupBy"> {
  readonly dedupWindow: number | null;
  readonly dedupBy: "key" | null;
  readonly note: string | null;
}

export function policyIn(info: TopicInfo): ModelPolicy {
  const { retention, keepUnconsumed, maxSize, whenFull, compact, dedupWindow = null, dedupBy = null } = info;
  const note = info.metadata?.note ?? null;
  return { retention, keepUnconsumed, maxSize, whenFull, compact, dedupWindow, dedupBy, note };
}

export const NO_POLICY: Omit<ModelPolicy, "dedupWindow" | "dedupBy" | "note"> = {
  retention: null,
  keepUnconsumed: null,
  maxSize: null,
  whenFull: null,
  compact: false,
};

/** A record's header and properties take no more. */
const MOST_BYTES_BESIDE_A_BODY = 330;
/** A ring buffer that is cut keeps at least this share of its limit. */
const LEAST_KEPT_SHARE = 7 / 8;

export interface Entry {
  readonly serial: number;
  /** In its body and among its keys, and in no other message. */
  readonly mark: string;
  readonly body: string;
  readonly attachment: string | undefined;
  /** Its mark is its idempotency key for this long, by every policy that may have held since its send. */
  windowMs: number;
  readonly key: string;
  readonly orderKey: string | undefined;
  readonly tag: string;
  /** For a prepared message, this and `send` become those of its commit. */
  sentAt: number;
  readonly delayMs: number;
  send: Fact;
  id?: string;
  /** Later than `sentAt`, if the send had to wait. */
  storedAt?: number;
  /** Every message from the serial `nextSerial` on entered its queue later. */
  place?: {
    readonly fact: Fact;
    readonly queue: number;
    readonly offset: number;
    readonly nextSerial: number;
  };
  /** Something gave the store the right to hide it, and that may have happened. */
  mayBeHidden: boolean;
  /** A purge, an erasure or a cancellation may have reached it. */
  mayBeRemoved: boolean;
  /** A reader found it gone. */
  hidden?: Fact;
  /** It is gone for its groups too. */
  removed?: Fact;
  /** Its bytes must be in no file once it is `scrubbed`. */
  erasure?: "erased" | "scrubbed";
  /** A group may hold it as a retry or a dead letter. */
  wasDelivered: boolean;
  settlements: { readonly group: GroupName; readonly fact: Fact; isKeptDead: boolean }[];
}

export class PolicyTopic {
  readonly name: string;
  /** By their marks, in the order of their sends. */
  readonly entries = new Map<string, Entry>();
  /** The one that was acknowledged, and then those that are in doubt. */
  policies: ModelPolicy[] = [{ ...NO_POLICY, dedupWindow: null, dedupBy: null, note: null }];
  /** The least that it has. */
  queueCount = 0;
  readonly groups = new Map<GroupName, "made" | "in doubt">();
  readonly #settings: BrokerSettings;

  constructor(name: string, settings: BrokerSettings) {
    this.name = name;
    this.#settings = settings;
  }

  get madeGroups(): GroupName[] {
    return [...this.groups.keys()].filter((group) => this.groups.get(group) === "made");
  }

  /** For which a repeat with another body surely gets the first answer. */
  get windowMs(): number {
    return Math.min(...this.policies.map(({ dedupWindow, dedupBy }) => (dedupBy && dedupWindow) ?? 0));
  }

  mayBeHidden(entry: Entry, life: Life): boolean {
    entry.mayBeHidden ||= this.policies.some((policy) => this.#allowsHiding(policy, entry, life));
    return entry.mayBeHidden || entry.mayBeRemoved;
  }

  /** Before a policy or a doubt ends, since what it allowed cannot be taken back. */
  noteAllowed(life: Life): void {
    for (const entry of this.entries.values()) if (!entry.hidden?.holds) this.mayBeHidden(entry, life);
  }

  /** What a clean that starts now must hide. A group's retries and its progress are left to the other rules. */
  overdue({ clock, retention: store }: Life): Entry[] {
    const [{ retention, keepUnconsumed, compact }, inDoubt] = this.policies as [ModelPolicy, ModelPolicy?];
    const mayKeep = (keepUnconsumed ?? store.mayKeepUnconsumed) || (compact && this.groups.size > 0);
    if (inDoubt || mayKeep || typeof retention !== "number") return [];
    const queued = [...this.entries.values()].filter(({ place, delayMs }) => place?.fact.holds && !delayMs);
    const isOld = (entry: Entry): boolean =>
      Math.max(entry.sentAt, entry.storedAt ?? 0) + retention < clock.trueNow;
    const isSuperseded = (entry: Entry): boolean =>
      queued.some((each) => each.orderKey === entry.orderKey && isBefore(entry, each) && !each.mayBeRemoved);
    return queued.filter((entry) => isOld(entry) && (!compact || !hasValue(entry) || isSuperseded(entry)));
  }

  #allowsHiding(policy: ModelPolicy, entry: Entry, life: Life): boolean {
    const { clock } = life;
    const enteredAt = clock.isTrustedSince(entry.sentAt)
      ? entry.sentAt + entry.delayMs
      : clock.earliestSince(entry.sentAt);
    if (enteredAt > clock.trueNow || (policy.keepUnconsumed && this.#isUnconsumed(entry))) return false;
    const { compact, whenFull, maxSize } = policy;
    const retention = policy.retention ?? (this.#settings.retention as number);
    const isDroppable = whenFull ? whenFull === "drop-oldest" : retention !== "forever" && !compact;
    if (isDroppable && enteredAt <= life.retention.droppableUpToMs) return true;
    const others = [...this.entries.values()].filter((each) => each !== entry && isPossible(each.send));
    const newer = others.filter((each) => !isBefore(each, entry));
    if (maxSize !== null && isDroppable && (whenFull ?? this.#settings.whenFull) === "drop-oldest") {
      // Older messages that must stay can push newer ones out.
      const rivals = (policy.keepUnconsumed ?? life.retention.mayKeepUnconsumed) ? others : newer;
      if (mostBytesOf([entry, ...rivals]) >= maxSize * LEAST_KEPT_SHARE) return true;
    }
    if (retention === "forever" || enteredAt > clock.trueNow - retention) return false;
    return !compact || !hasValue(entry) || newer.some(({ orderKey }) => orderKey === entry.orderKey);
  }

  /** Whichever of the groups that are in doubt were made. */
  #isUnconsumed(entry: Entry): boolean {
    const { madeGroups } = this;
    const wants = (group: GroupName): boolean => isOwedTo(group, entry);
    return madeGroups.length > 0 ? madeGroups.some(wants) : [...this.groups.keys()].every(wants);
  }
}

export function isFor(group: GroupName, { tag }: Entry): boolean {
  const tags: string[] = GROUPS[group];
  return tags.length === 0 || tags.includes(tag);
}

export function isOwedTo(group: GroupName, entry: Entry): boolean {
  return (
    isFor(group, entry) && !entry.settlements.some((each) => each.group === group && isPossible(each.fact))
  );
}

/** For a message that a reader, a look-up or a group was given. */
export function checkSighting(
  entry: Entry | undefined,
  message: Message,
  mayBeHeld = false,
): asserts entry is Entry {
  assert.ok(entry && isPossible(entry.send), `Invented or refused: ${message.keys}`);
  const { mark, removed, hidden, place } = entry;
  assert.ok(!removed?.holds, `A purged, erased or cancelled message came back: ${mark}`);
  assert.ok(!hidden?.holds || (mayBeHeld && entry.wasDelivered), `A hidden message came back: ${mark}`);
  assert.deepEqual(
    [message.text(), message.attachment, message.keys, message.orderKey, message.tag, message.id],
    [entry.body, entry.attachment, [mark, entry.key], entry.orderKey, entry.tag, entry.id ?? message.id],
    `A message changed: ${mark}`,
  );
  if (place && holds(place.fact) && message.offset !== undefined)
    assert.deepEqual(
      [message.queue, message.offset],
      [place.queue, place.offset],
      `A message moved: ${mark}`,
    );
}

function hasValue({ orderKey, body }: Entry): boolean {
  return orderKey !== undefined && body !== "";
}

/** Whether the first certainly entered its queue before the second. */
function isBefore({ delayMs, serial, place }: Entry, second: Entry): boolean {
  return delayMs === 0
    ? serial < second.serial
    : place?.fact.holds === true && place.nextSerial <= second.serial;
}

function mostBytesOf(entries: readonly Entry[]): number {
  return entries.reduce(
    (sum, { body, attachment = "" }) => sum + body.length + attachment.length + MOST_BYTES_BESIDE_A_BODY,
    0,
  );
}
