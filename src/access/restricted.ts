/** A broker as a token for only some topics or groups sees it. Knows nothing of HTTP. */
import { checkInteger, messageNotFound } from "../api/arguments.ts";
import { markBuiltIn } from "../api/built-in.ts";
import { methodsFrom, type Operation, type OperationsWith } from "../api/operations.ts";
import type { GroupInfo, Keelmq, ListOptions } from "../api/types.ts";
import { capabilitiesOf, type Shortcuts, sendFrame } from "../broker/capabilities.ts";
import { transactionNotFound } from "../broker/deferred/transactions.ts";
import { topicNotMade } from "../broker/topics/not-made.ts";
import { BrokerError, hasCode, quote } from "../runtime/errors.ts";
import type { Grant } from "./grant.ts";

const SQS_METADATA = "sqs:";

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

  const rules: Pick<Keelmq, OperationsWith<{ scope: "topic" | "id" | "list" }>> & Shortcuts = {
    ...methodsFrom<OperationsWith<{ scope: "topic" }>>((name, operation) => {
      if (operation.scope !== "topic") return undefined;
      const takesGroup = operation.path.includes("{group}");
      return async (topic: string, ...rest: unknown[]) => {
        checkScope(grant, operation, { topic, group: takesGroup ? String(rest[0]) : undefined });
        const answer: Promise<unknown> = Reflect.apply(mq[name], mq, [topic, ...rest]);
        return operation.makesTopic ? withoutForeignHints(answer, topic, grant) : answer;
      };
    }),
    // The broker checks this token's records itself, since a damaged one could hold another topic's bytes.
    readRaw: undefined,
    async sendFrame(topic, ...rest) {
      checkTopic(grant, topic);
      return withoutForeignHints(sendFrame(mq, topic, ...rest), topic, grant);
    },
    async putTopic(topic, options) {
      checkTopic(grant, topic);
      // A queue's attributes can name another topic, to which its dead letters then go.
      const name = Object.keys(options?.metadata ?? {}).find((each) => each.startsWith(SQS_METADATA));
      if (name !== undefined) throw needsAll(`The metadata ${quote(name)}`);
      return mq.putTopic(topic, options);
    },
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
    async schedules({ limit, ...options } = {}) {
      if (limit !== undefined) checkInteger("limit", limit, 1);
      return (await mq.schedules(options)).filter(({ topic }) => grant.covers(topic)).slice(0, limit);
    },
    async groups(topic, options = {}) {
      if (topic === undefined) return ownGroups(grant, options, (page) => groupsOfOwnTopics(mq, grant, page));
      checkTopic(grant, topic);
      return ownGroups(grant, options, (page) => mq.groups(topic, page));
    },
  };
  markBuiltIn(rules.sendBatch, rules.sendEach);
  const closed = new Proxy(
    {},
    {
      get(_, name) {
        if (name === "then" || !(name in mq)) return undefined;
        throw needsAll(String(name));
      },
    },
  );
  return Object.setPrototypeOf(rules, closed);
}

/** Reads on until the page is full, or a short page would be taken for the last. */
async function ownGroups(
  grant: Grant,
  options: ListOptions,
  list: (options: ListOptions) => Promise<GroupInfo[]>,
): Promise<GroupInfo[]> {
  const { limit = Number.POSITIVE_INFINITY } = options;
  const own: GroupInfo[] = [];
  for (let page = await list(options); ; ) {
    for (const group of page) if (grant.coversGroup(group.name)) own.push(group);
    const last = page.at(-1);
    if (!last || page.length < limit || own.length >= limit) return own.slice(0, limit);
    page = await list({ ...options, after: `${last.topic}/${last.name}` });
  }
}

/** A group's info takes reads of the store, so the broker is asked only for those that will be on the page. */
async function groupsOfOwnTopics(mq: Keelmq, grant: Grant, options: ListOptions): Promise<GroupInfo[]> {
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

/** The topic and the group that a call names. */
export interface Target {
  readonly topic?: string | undefined;
  readonly group?: string | undefined;
}

/** Refuses what can be told to be outside the grant before the call is made. */
export function checkScope(grant: Grant, operation: Operation, { topic = "", group }: Target): void {
  if (grant.coversAll) return;
  if (operation.scope === "broker") throw needsAll(`${operation.method} ${operation.path}`);
  if (operation.scope !== "topic") return;
  checkTopic(grant, topic);
  if (group !== undefined && !grant.coversGroup(group)) throw foreign("group", group);
  if (operation.touchesAllGroups && !grant.coversAllGroups) {
    throw new BrokerError("forbidden", {
      problem: `${operation.method} ${operation.path} concerns all of the topic's groups, and this token is for only some`,
      remedy: "use one for all groups",
    });
  }
}

/** A group sends to its `deadLetterTopic` on behalf of whoever named it. */
export function checkMaySend(grant: Grant, deadLetterTopic: string): void {
  if (grant.rights.has("send") && grant.covers(deadLetterTopic)) return;
  throw new BrokerError("forbidden", {
    problem: `This token may not send to ${quote(deadLetterTopic)}, and so cannot make it a deadLetterTopic`,
    remedy: "use one with the right send for that topic",
  });
}

function checkTopic(grant: Grant, topic: string): void {
  if (!grant.covers(topic)) throw foreign("topic", topic);
}

function foreign(kind: "topic" | "group", name: string): BrokerError {
  return new BrokerError("forbidden", {
    problem: `This token is not for the ${kind} ${quote(name)}`,
    remedy: "check the name, or use a token that is",
  });
}

function needsAll(what: string): BrokerError {
  return new BrokerError("forbidden", {
    problem: `${what} concerns the whole broker, and this token is for only some topics or groups`,
    remedy: "use one for all of them",
  });
}

/** The refusal of a mistyped topic names the nearest one, which the token may not be able to list. `sendEach` gives it as a result. */
function withoutForeignHints<T>(answer: Promise<T>, topic: string, grant: Grant): Promise<T> {
  const screened = (outcome: unknown): unknown => {
    const nearest = outcome instanceof BrokerError ? outcome.details.nearest : undefined;
    return nearest === undefined || (grant.rights.has("read") && grant.covers(String(nearest)))
      ? outcome
      : topicNotMade(topic, []);
  };
  return answer.then(
    (result) => (Array.isArray(result) ? (result.map(screened) as T) : result),
    (error: unknown) => Promise.reject(screened(error)),
  );
}
