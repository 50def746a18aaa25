import { LIMIT_NAMES } from "../api/group-options.ts";
import { OPERATIONS } from "../api/operations.ts";
import type { BatchMessage, BatchOptions, GroupInfo } from "../api/types.ts";
import { checkAtMost, refuseIfMore } from "../broker/at-most.ts";
import { type CapableBroker, searchTopicsOfId } from "../broker/capabilities.ts";
import { remoteBroker } from "../client/connect.ts";
import { queryOf } from "../client/requests.ts";
import { type PeerOptions, Transport } from "../client/transport.ts";
import { BrokerError, hasCode, messageOf } from "../runtime/errors.ts";
import { warnOnce } from "../runtime/warnings.ts";
import { NEWEST_FORMAT } from "../store/format/version.ts";
import { remoteLog } from "./remote-log.ts";

/**
 * With `?withId=`, a shard's leader answers this path with the names of the topics that have that id. It is no path of
 * its own, because an older release answers an unknown path in a way that looks like an unreachable broker.
 */
export const TOPICS_OF_ID_PATH: string = OPERATIONS.topics.path;

/**
 * A shard that another broker leads. A send gets one try: its caller decides about more, under its own request key.
 * `formatOf` gives the newest format that the leader can read.
 */
export function peerBroker(
  shardUrl: string,
  options: PeerOptions,
  formatOf = (): number => NEWEST_FORMAT,
): CapableBroker {
  const transport = Transport.toPeer(shardUrl, options);
  const mq = remoteBroker(transport, 0);
  const topicsOfId = (id: string): Promise<string[]> =>
    transport
      .call<string[]>({ method: "GET", path: `${TOPICS_OF_ID_PATH}?${queryOf({ withId: id })}` })
      .catch((error) => {
        // During a rolling upgrade, the leader may be of a release that refuses the parameter.
        if (hasCode(error, "invalid_request")) return searchTopicsOfId(mq, id);
        throw error;
      });
  const isOlder = (): boolean => formatOf() < NEWEST_FORMAT;
  // An older leader does not know these calls, and its answer would not say why.
  const withNewest = <T>(feature: string, call: () => Promise<T>): Promise<T> =>
    !isOlder() ? call() : Promise.reject(olderLeader(feature));
  // An older leader refuses a message with an attachment by itself, and the others of a `sendEach` are stored.
  const batchTo = <Results>(sendMany: SendMany<Results>): SendMany<Results> => {
    const send = forAnyRelease(sendMany);
    return (topic, messages, given) => {
      if (given?.mustExist) return withNewest("mustExist", () => send(topic, messages, given));
      return send(topic, messages, given?.mustExist === false ? { ...given, mustExist: undefined } : given);
    };
  };
  return {
    ...mq,
    putTopic: (name, given) =>
      Object.entries(given ?? {}).some(([member, value]) => member !== "queues" && value !== undefined)
        ? withNewest(given?.metadata ? "A topic's metadata" : "A topic's own policy", () =>
            mq.putTopic(name, given),
          )
        : mq.putTopic(name, given),
    purge: (...args) => withNewest("Purging a topic", () => mq.purge(...args)),
    erase: (topic, selection) => withNewest("Erasing messages", () => mq.erase(topic, selection)),
    putGroup(topic, group, given) {
      const put = (): Promise<GroupInfo> => mq.putGroup(topic, group, given);
      if (LIMIT_NAMES.some((name) => given?.[name] !== undefined))
        return withNewest("A group's timeout or limit", put);
      const hasRules = given?.deadLetterTopic !== undefined || given?.retriesExpire !== undefined;
      return hasRules ? withNewest("A deadLetterTopic or retriesExpire", put) : put();
    },
    receive(topic, group, given) {
      if (!isOlder()) return mq.receive(topic, group, given);
      const { worker: _worker, keyBatch, mustExist, ...known } = given ?? {};
      if (keyBatch || mustExist) return Promise.reject(olderLeader(keyBatch ? "keyBatch" : "mustExist"));
      return mq.receive(topic, group, known);
    },
    async seek(topic, group, given) {
      const { maxSkipped, maxReplayed, ...known } = given ?? {};
      if (!isOlder() || (maxSkipped ?? maxReplayed) === undefined) return mq.seek(topic, group, given);
      // An older leader knows no such bound, so it is checked here, a moment before the move.
      const counted = await mq.seek(topic, group, { ...known, dryRun: true });
      if (known.dryRun) return counted;
      refuseIfMore("skipped", counted.skipped, checkAtMost("maxSkipped", maxSkipped));
      refuseIfMore("replayed", counted.replayed, checkAtMost("maxReplayed", maxReplayed));
      return mq.seek(topic, group, known);
    },
    job: (...args) => withNewest("A job's state", () => mq.job(...args)),
    listJobs: (...args) => withNewest("A list of jobs", () => mq.listJobs(...args)),
    promote: (...args) => withNewest("Promoting a job", () => mq.promote(...args)),
    removeJob: (...args) => withNewest("Removing a job", () => mq.removeJob(...args)),
    workers: (...args) => withNewest("A list of workers", () => mq.workers(...args)),
    putSchedule: (...args) => withNewest("A schedule", () => mq.putSchedule(...args)),
    schedule: (...args) => withNewest("A schedule", () => mq.schedule(...args)),
    deleteSchedule: (...args) => withNewest("A schedule", () => mq.deleteSchedule(...args)),
    schedules: async (list) => (isOlder() ? [] : mq.schedules(list)),
    send: (topic, body, given) =>
      given?.attachment === undefined
        ? mq.send(topic, body, given)
        : withNewest("An attachment", () => mq.send(topic, body, given)),
    sendBatch: batchTo(mq.sendBatch),
    sendEach: batchTo(mq.sendEach),
    ownShare: mq,
    withLog: (use) => use(remoteLog(transport)),
    withId: async (id, use) => use(await topicsOfId(id), mq),
  };
}

function olderLeader(feature: string): BrokerError {
  return new BrokerError("unsupported_format", {
    problem: `${feature} needs format ${NEWEST_FORMAT} of the store, and the shard's leader cannot read that`,
    remedy: "upgrade and start every broker, and try again",
  });
}

type SendMany<Results> = (
  topic: string,
  messages: readonly BatchMessage[],
  options?: BatchOptions,
) => Promise<Results>;

/** A leader of release 0.1 ignores `Idempotency-Key` on a batch, but refuses the parameter that passes it on. */
function forAnyRelease<Results>(sendMany: SendMany<Results>): SendMany<Results> {
  return (topic, messages, options) =>
    sendMany(topic, messages, options).catch((error: unknown) => {
      if (!messageOf(error).startsWith('There is no query parameter "idempotencyKey"')) throw error;
      warnOnce(
        "batch key at an older leader",
        "A shard's leader is of an older release, which ignores a batch's idempotency key; upgrade every broker",
      );
      return sendMany(topic, messages, { ...options, idempotencyKey: undefined });
    });
}
