/** A broker as a token for only some topics sees it. Knows nothing of HTTP. */
import { checkInteger, messageNotFound } from "../api/arguments.ts";
import type { GroupInfo, Keelmq, ListOptions } from "../api/types.ts";
import type { Broker } from "../broker/broker.ts";
import { transactionNotFound } from "../broker/deferred/transactions.ts";
import { BrokerError, hasCode, quote } from "../runtime/errors.ts";
import type { Grant } from "./grant.ts";

/** The methods whose first argument is the only topic that they touch. */
const ON_ONE_TOPIC = [
  "send",
  "sendBatch",
  "sendEach",
  "read",
  "find",
  "topic",
  "putTopic",
  "deleteTopic",
  "putGroup",
  "group",
  "deleteGroup",
  "receive",
  "settle",
  "dead",
  "redrive",
  "discard",
  "seek",
  "pause",
  "resume",
] as const satisfies readonly (keyof Keelmq)[];

/** Whatever is not given a rule here is refused, so a method that the broker gains starts out closed. */
export function restrict(mq: Keelmq, grant: Grant): Keelmq {
  /** An id of RocketMQ's clients' choosing may be in several topics, and then all must be the token's. */
  const ifOwn =
    <T>(act: (id: string) => Promise<T>, unknown: (id: string) => BrokerError) =>
    async (id: string): Promise<T> => {
      const topics = await topicsOfId(mq, id);
      if (topics.length === 0 || !topics.every((topic) => grant.covers(topic))) throw unknown(id);
      return act(id);
    };

  const rules: Partial<Keelmq> = {
    async get(id) {
      const message = await mq.get(id);
      if (!grant.covers(message.topic)) throw messageNotFound(id);
      return message;
    },
    cancel: ifOwn((id) => mq.cancel(id), messageNotFound),
    commit: ifOwn((id) => mq.commit(id), transactionNotFound),
    rollback: ifOwn((id) => mq.rollback(id), transactionNotFound),
    transactions: async () => (await mq.transactions()).filter(({ topic }) => grant.covers(topic)),
    // The limit counts what is left after filtering, or a short page would be taken for the last.
    async topics({ limit, ...options } = {}) {
      if (limit !== undefined) checkInteger("limit", limit, 1);
      return (await mq.topics(options)).filter(({ name }) => grant.covers(name)).slice(0, limit);
    },
    async groups(topic, options = {}) {
      if (topic === undefined) return ownGroups(mq, grant, options);
      checkTopic(grant, topic);
      return mq.groups(topic, options);
    },
  };
  for (const name of ON_ONE_TOPIC) {
    rules[name] = (topic: string, ...rest: unknown[]) =>
      grant.covers(topic)
        ? Reflect.apply(mq[name], mq, [topic, ...rest])
        : Promise.reject(foreignTopic(topic));
  }
  const closed = new Proxy(
    {},
    {
      get(_, name) {
        if (name === "then" || !(name in mq)) return undefined;
        throw needsAllTopics(String(name));
      },
    },
  );
  return Object.setPrototypeOf(rules, closed);
}

/** A group's info takes reads of the store, so the broker is asked only for those that will be on the page. */
async function ownGroups(mq: Keelmq, grant: Grant, options: ListOptions): Promise<GroupInfo[]> {
  const { prefix = "", after = "", limit } = options;
  if (limit !== undefined) checkInteger("limit", limit, 1);
  const page: GroupInfo[] = [];
  for (const { name, isPrefix } of grant.ranges) {
    if (page.length === limit) break;
    const own = isPrefix ? name : `${name}/`;
    if (!own.startsWith(prefix) && !prefix.startsWith(own)) continue;
    try {
      const groups = await mq.groups(isPrefix ? undefined : name, {
        prefix: own.length > prefix.length ? own : prefix,
        // Within a topic, a bare name would be taken for a group's.
        after: after.includes("/") ? after : `${after}/`,
        limit: limit && limit - page.length,
      });
      for (const group of groups) page.push(group);
    } catch (error) {
      if (!hasCode(error, "topic_not_found")) throw error;
    }
  }
  return page;
}

/** A broker in another process does not say whose a cancelled or rolled-back id was, so that is nobody's. */
async function topicsOfId(mq: Keelmq & Partial<Pick<Broker, "topicsOfId">>, id: string): Promise<string[]> {
  if (mq.topicsOfId) return mq.topicsOfId(id);
  const open = (await mq.transactions()).find((transaction) => transaction.id === id);
  try {
    return [(open ?? (await mq.get(id))).topic];
  } catch (error) {
    if (hasCode(error, "message_not_found")) return [];
    throw error;
  }
}

export function checkTopic(grant: Grant, topic: string): void {
  if (!grant.covers(topic)) throw foreignTopic(topic);
}

function foreignTopic(topic: string): BrokerError {
  return new BrokerError("forbidden", {
    problem: `This token is not for the topic ${quote(topic)}`,
    remedy: "check the name, or use a token that is",
  });
}

export function needsAllTopics(what: string): BrokerError {
  return new BrokerError("forbidden", {
    problem: `${what} concerns the whole broker, and this token is for only some topics`,
    remedy: "use one for all topics",
  });
}
