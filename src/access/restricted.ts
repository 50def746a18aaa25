/** A broker as a token for only some topics sees it. Knows nothing of HTTP. */
import { checkInteger, messageNotFound } from "../api/arguments.ts";
import { methodsFrom, type OperationsWith } from "../api/operations.ts";
import type { GroupInfo, Keelmq, ListOptions } from "../api/types.ts";
import { capabilitiesOf } from "../broker/capabilities.ts";
import { transactionNotFound } from "../broker/deferred/transactions.ts";
import { BrokerError, hasCode, quote } from "../runtime/errors.ts";
import type { Grant } from "./grant.ts";

/** The view refuses whatever has no rule here: the operations on the whole broker, and all that has no row. */
export function restrict(mq: Keelmq, grant: Grant): Keelmq {
  const { withId } = capabilitiesOf(mq);
  /** A RocketMQ client chooses its own ids, so one id may be in several topics. The token must cover them all. */
  const ifOwn =
    <T>(act: (holder: Keelmq, id: string) => Promise<T>, notFound: (id: string) => BrokerError) =>
    (id: string): Promise<T> =>
      withId(id, async (topics, holder) => {
        if (topics.length === 0 || !topics.every((topic) => grant.covers(topic))) throw notFound(id);
        return act(holder, id);
      });

  const rules: Pick<Keelmq, OperationsWith<{ scope: "topic" | "id" | "list" }>> = {
    ...methodsFrom<OperationsWith<{ scope: "topic" }>>((name, { scope }) => {
      if (scope !== "topic") return undefined;
      return (topic: string, ...rest: unknown[]) =>
        grant.covers(topic)
          ? Reflect.apply(mq[name], mq, [topic, ...rest])
          : Promise.reject(foreignTopic(topic));
    }),
    async get(id) {
      const message = await mq.get(id);
      if (!grant.covers(message.topic)) throw messageNotFound(id);
      return message;
    },
    cancel: ifOwn((holder, id) => holder.cancel(id), messageNotFound),
    commit: ifOwn((holder, id) => holder.commit(id), transactionNotFound),
    rollback: ifOwn((holder, id) => holder.rollback(id), transactionNotFound),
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
        // Within one topic, an `after` with no slash would be read as a group's name.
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
