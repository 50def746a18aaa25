import { markBuiltIn } from "../api/built-in.ts";
import { copyArgument } from "../api/copy-argument.ts";
import { eventsOf } from "../api/events.ts";
import { JobHandle } from "../api/handle/job-handle.ts";
import { methodsFrom, type OperationsWith } from "../api/operations.ts";
import type * as api from "../api/types.ts";
import { Workers } from "../api/workers.ts";
import { type CapableBroker, noSuchShard, readRaw } from "../broker/capabilities.ts";
import { type Counters, sumCounters } from "../broker/counters.ts";
import { Work } from "../broker/groups/work-meter.ts";
import { pageOf } from "../broker/listing.ts";
import type { ShardMap } from "../broker/shard-map.ts";
import { BrokerError } from "../runtime/errors.ts";
import { readGroups } from "./leader-duties.ts";
import type { Member } from "./member.ts";
import { mergeGroups, mergeTopics } from "./merge-shard-lists.ts";
import * as operations from "./operations.ts";
import { clusterHealth, clusterInfo, lagsEverywhere, lagsHere, mergedStatus } from "./overview.ts";
import { Router } from "./router.ts";
import { SendQueues } from "./send-queues.ts";
import { takeBatch, takeFrame, takeSend } from "./taken-send.ts";
import { unsyncedShards } from "./unsynced-shards.ts";

/** How long a broker that closes waits for the sends under way, before it hands its shards over. */
const LAST_SENDS_MS = 2000;

export interface ClusterBroker extends CapableBroker {
  readonly isOpen: boolean;
  readonly closed: Promise<void>;
  readonly member: Member;
  readonly router: Router;
  readonly shardMap: ShardMap;
  /** Gives the broker something to stop when it closes, before it hands its shards over. */
  own<Part extends AsyncDisposable>(part: Part): Part;
}

/** A whole cluster behind a lone broker's interface. `stop` is called by `close`, once the workers have ended. */
export function clusterBroker(member: Member, stop: () => Promise<void>): ClusterBroker {
  const { membership, options } = member;
  const router = new Router(member);
  const sends = new SendQueues(router, options.clock, options.settings.maxPending);
  const startedAt = options.clock.now();
  membership.subscribe(() => router.dropReplacedLeaders());
  const statusOf = (shards: readonly number[]): Promise<api.Status> =>
    Promise.all(
      shards.map((shard) =>
        router.tryShard(shard, async (mq) => ({ ...(await mq.status()), shard })).catch(keepBrokerError),
      ),
    ).then((answers) => mergedStatus(member, startedAt, shards, answers));
  const ledShards = (): number[] => router.shardIds.filter((shard) => member.shards.get(shard)?.broker);
  const clusterLists = mergedLists((call) => router.onAll(call));
  const closed = Promise.withResolvers<void>();
  const owned = new AsyncDisposableStack();
  owned.defer(stop);
  let closing: Promise<void> | undefined;

  const mq: ClusterBroker = {
    ...routedMethods(router),
    send: (topic, body, given) => sends.send(topic, () => takeSend(topic, body, given)),
    sendBatch: (topic, batch, given) => sends.send(topic, () => takeBatch("sendBatch", topic, batch, given)),
    sendEach: (topic, batch, given) => sends.send(topic, () => takeBatch("sendEach", topic, batch, given)),
    sendFrame: (topic, ...rest) => sends.send(topic, () => takeFrame(topic, ...rest)),
    readRaw: (topic, given) =>
      router.onTopic(topic, undefined, (leader) => readRaw(leader, topic, given), given.signal),
    topics: (list) => clusterLists.topics(copyArgument(list)),
    get isOpen(): boolean {
      return !closing;
    },
    closed: closed.promise,
    member,
    router,
    own: (part) => owned.use(part),
    shardMap: {
      get shards(): ShardMap["shards"] {
        const { shards, brokers } = membership.view;
        return Array.from(shards, ([id, { leader }]) => ({
          id,
          rocketmqAddress: leader === null ? undefined : brokers.get(leader)?.rocketmq,
        }));
      },
      get autoCreatesTopics(): boolean {
        return router.autoCreatesTopics;
      },
      led: (shard) => member.shards.get(shard)?.broker,
      shardOf: (topic, makesTopic) => router.shardOf(topic, makesTopic),
      get mq(): api.Keelmq {
        return mq;
      },
    },
    ownShare: {
      ...mergedLists((call) =>
        Promise.all(ledShards().map((shard) => router.tryShard(shard, call).catch(() => []))),
      ),
      status: async () => ({ ...(await statusOf(ledShards())), ...clusterHealth(member, router) }),
      cluster: async () => clusterInfo(member, lagsHere(member)),
      get counters(): Counters {
        const ofShards = Array.from(member.shards.values(), (shard) => shard.counters);
        return sumCounters([{ tasks: member.scheduler.status() }, ...ofShards]);
      },
      workOf(group) {
        const work = new Work();
        for (const { broker } of member.shards.values()) if (broker) work.add(broker.workOf(group));
        return work;
      },
      get scheduleCount(): number {
        return [...member.shards.values()].reduce((sum, { broker }) => sum + (broker?.scheduleCount ?? 0), 0);
      },
      gaugesOf: (group) =>
        [...member.shards.values()].map(({ broker }) => broker?.gaugesOf(group)).find(Boolean),
    },
    withId: (id, use) => router.onId(id, (leader) => leader.withId(id, use)),
    // Only a shard's leader knows how much of its log is acknowledged.
    withLog: async (use, shard) =>
      router.onShard(shardToBackUp(shard, membership.view.config.shards), (leader) => leader.withLog(use)),
    groups(topic, given) {
      const list = copyArgument(given);
      return topic === undefined
        ? clusterLists.groups(topic, list)
        : router.onTopic(topic, undefined, (shard) => shard.groups(topic, list));
    },
    consume: (topic, group, handler, settings) => workers.start(topic, group, handler, settings),
    jobs: (name, settings) => new JobHandle(mq, workers, name, settings),
    events: (topic, settings) => eventsOf(mq, topic, settings),
    transactions: async () =>
      (await router.onAll((shard) => shard.transactions()))
        .flat()
        .sort((a, b) => a.preparedAt - b.preparedAt),
    async schedules(given = {}) {
      const list = copyArgument(given);
      return pageOf((await router.onAll((shard) => shard.schedules(list))).flat(), fullNameOf, list);
    },
    async deleteTopic(topic) {
      const { positions } = await router.onTopic(topic, undefined, (shard) =>
        shard.topic(topic).then(() => shard.status()),
      );
      const shard = (await router.shardOf(topic, false)) as number;
      await operations.deleteTopic(membership, { topic, shard, before: positions.highWater });
    },
    clean: async () =>
      (await router.onAll((shard) => shard.clean())).reduce(
        (a, b) => ({
          deletedSegments: a.deletedSegments + b.deletedSegments,
          freedBytes: a.freedBytes + b.freedBytes,
        }),
        { deletedSegments: 0, freedBytes: 0 },
      ),
    status: () => statusOf(Array.from({ length: membership.view.config.shards }, (_, shard) => shard)),
    async health() {
      const unsynced = unsyncedShards(membership.view, membership.self);
      return { ...clusterHealth(member, router), ...(unsynced.length > 0 && { unsyncedShards: unsynced }) };
    },
    cluster: async () => clusterInfo(member, await lagsEverywhere(member)),
    clusterGroups: async () => pageOf(await readGroups(membership.session), fullNameOf, {}),
    reassign: (shard, replicas) => operations.reassign(membership, shard, copyArgument(replicas)),
    drain: (broker, given) => operations.drain(membership, broker, copyArgument(given)),
    electPreferred: () => operations.electPreferred(membership),
    configure: (settings) => operations.configure(membership, copyArgument(settings)),
    forceLeader: (shard, broker) => operations.forceLeader(membership, shard, broker),
    close() {
      closing ??= workers
        .stopAll()
        .then(() => sends.drain(LAST_SENDS_MS))
        .then(() => owned.disposeAsync())
        .finally(closed.resolve);
      return closing;
    },
    [Symbol.asyncDispose]: () => mq.close(),
  };
  member.cluster.resolve(mq);
  markBuiltIn(mq.read, mq.sendBatch, mq.sendEach);
  const workers: Workers = new Workers(mq, options.clock);
  return mq;
}

/** The operations on one topic or one id, each of which goes to one shard. */
function routedMethods(router: Router): Pick<api.Keelmq, OperationsWith<{ scope: "topic" | "id" }>> {
  return methodsFrom((name, { scope, makesTopic }) => {
    if (scope !== "topic" && scope !== "id") return undefined;
    return (key: string, ...given: unknown[]) => {
      // The call may wait for a leader, and its caller may change the arguments meanwhile.
      const args = [key, ...given.map((each) => copyArgument(each))];
      const call: Call = (mq) => Reflect.apply(mq[name], mq, args);
      return scope === "id"
        ? router.onId(key, call)
        : router.onTopic(key, makesTopic, call, signalIn(args.at(-1)));
    };
  });
}

function shardToBackUp(asked: number | undefined, shards: number): number {
  if (asked === undefined && shards > 1) {
    throw new BrokerError("invalid_request", {
      problem: `This cluster has ${shards} shards, and a backup holds one`,
      remedy: `back up each in turn, with --shard (or ?shard=) from 0 to ${shards - 1}`,
    });
  }
  const shard = asked ?? 0;
  if (shard >= shards) throw noSuchShard(shard, shards);
  return shard;
}

function signalIn(options: unknown): AbortSignal | undefined {
  const signal = (options as { signal?: unknown } | undefined)?.signal;
  return signal instanceof AbortSignal ? signal : undefined;
}

type Call<T = unknown> = (mq: api.Keelmq) => Promise<T>;

/** Asks each shard for a page, merges those pages, and cuts one page from the result. */
function mergedLists(gather: <T>(call: Call<T[]>) => Promise<T[][]>): Pick<api.Keelmq, "topics" | "groups"> {
  return {
    topics: async (list = {}) =>
      pageOf(mergeTopics((await gather((mq) => mq.topics(list))).flat()), ({ name }) => name, list),
    groups: async (_, list = {}) =>
      pageOf(mergeGroups((await gather((mq) => mq.groups(undefined, list))).flat()), fullNameOf, list),
  };
}

function fullNameOf({ topic, name }: { topic: string; name: string }): string {
  return `${topic}/${name}`;
}

function keepBrokerError(error: unknown): BrokerError {
  if (error instanceof BrokerError) return error;
  throw error;
}
