import { isBuiltIn } from "../api/built-in.ts";
import { isTracing } from "../api/opentelemetry.ts";
import type { BatchOptions, Keelmq, Page, ReadOptions } from "../api/types.ts";
import { BrokerError, hasCode } from "../runtime/errors.ts";
import type { LogSource } from "../store/backup/source.ts";
import type { Counters } from "./counters.ts";
import type { GroupName } from "./groups/events.ts";
import type { Work } from "./groups/work-meter.ts";
import type { RawPage } from "./reading/raw-page.ts";
import type { FrameResults, SentFrame } from "./sending/sent-frame.ts";

/** What a process reports in its metrics. In a cluster that is the shards it leads, so sums count nothing twice. */
export interface OwnShare extends Pick<Keelmq, "status" | "topics" | "groups" | "cluster"> {
  /** Since the process opened the broker, so with the shards that it once led. A client has none. */
  readonly counters?: Counters;
  /** Since the group's store was opened here. */
  workOf?(group: GroupName): Work;
  readonly scheduleCount?: number;
  /** Undefined if the group is not here. */
  gaugesOf?(group: GroupName): GroupGauges | undefined;
}

export interface GroupGauges {
  readonly workers: number;
  /** Whether its `maxLeased` or its `rate` allows no delivery now. */
  readonly isAtLimit: boolean;
}

/** What a server needs of a broker beyond the public interface. */
export interface Capabilities {
  readonly ownShare: OwnShare;
  /** Lends out the log as raw bytes, for a backup. A cluster of several shards must be told which. */
  withLog<T>(use: (log: LogSource) => Promise<T>, shard?: number): Promise<T>;
  /**
   * Calls `use` with the topics that have a message with this id, and with the broker whose store holds them.
   * In a cluster, a 404 from `use` moves on to the next shard, so `use` always acts on the shard that it checked.
   */
  withId<T>(id: string, use: (topics: string[], holder: Keelmq) => Promise<T>): Promise<T>;
}

/** Faster ways for a server to do what the public methods do. Call them through `readRaw` and `sendFrame` below. */
export interface Shortcuts {
  /** Its records may be damaged in any way, so it is only for a caller that may read every topic. */
  readonly readRaw?: ((topic: string, options: ReadOptions) => Promise<RawPage | Page>) | undefined;
  sendFrame?(topic: string, frame: SentFrame, atomic: boolean, options: BatchOptions): Promise<FrameResults>;
}

export type CapableBroker = Keelmq & Capabilities & Shortcuts;

export function readRaw(
  mq: Keelmq & Shortcuts,
  topic: string,
  options: ReadOptions,
): Promise<RawPage | Page> {
  return isBuiltIn(mq.read) && mq.readRaw ? mq.readRaw(topic, options) : mq.read(topic, options);
}

/** With `atomic` it is `sendBatch`, and otherwise `sendEach`. */
export function sendFrame(
  mq: Keelmq & Shortcuts,
  topic: string,
  frame: SentFrame,
  atomic: boolean,
  options: BatchOptions,
): Promise<FrameResults> {
  const name = atomic ? "sendBatch" : "sendEach";
  // The public methods make the spans.
  if (isBuiltIn(mq[name]) && mq.sendFrame && !isTracing()) return mq.sendFrame(topic, frame, atomic, options);
  return mq[name](topic, frame.messages(), options);
}

/** The routes can be served over any `Keelmq`, such as a client. What it lacks is made from its public methods. */
export function capabilitiesOf(mq: Keelmq & Partial<Capabilities>): Capabilities {
  return {
    ownShare: mq.ownShare ?? mq,
    withLog: mq.withLog?.bind(mq) ?? (() => Promise.reject(noLog())),
    withId: mq.withId?.bind(mq) ?? (async (id, use) => use(await searchTopicsOfId(mq, id), mq)),
  };
}

/** The public methods do not show a cancelled or rolled-back message, so its id is found in no topic. */
export async function searchTopicsOfId(mq: Keelmq, id: string): Promise<string[]> {
  const open = (await mq.transactions()).find((transaction) => transaction.id === id);
  try {
    return [(open ?? (await mq.get(id))).topic];
  } catch (error) {
    if (hasCode(error, "message_not_found")) return [];
    throw error;
  }
}

export function noSuchShard(shard: number, count: number): BrokerError {
  return new BrokerError("not_found", {
    problem: `There is no shard ${shard}`,
    remedy:
      count > 0 ? `use one from 0 to ${count - 1}` : "start more brokers, so that the shards can be placed",
  });
}

function noLog(): BrokerError {
  return new BrokerError("not_found", {
    problem: "This server passes requests on, and has no log of its own",
    remedy: "back up the broker that has the store",
  });
}
