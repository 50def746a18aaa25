import { checkObject } from "../api/arguments.ts";
import { bodyBytes, impliedContentType } from "../api/body.ts";
import { eventsOf } from "../api/events.ts";
import { JobHandle } from "../api/handle/job-handle.ts";
import { hasEnded } from "../api/job-states.ts";
import { bodyMembersOf } from "../api/message.ts";
import {
  ENDPOINTS,
  type EndpointName,
  methodsFrom,
  type Operation,
  type OperationName,
  type OperationsWith,
} from "../api/operations.ts";
import { traceSends } from "../api/tracing.ts";
import type * as api from "../api/types.ts";
import { Workers } from "../api/workers.ts";
import { systemClock } from "../runtime/clock.ts";
import { parseDuration } from "../runtime/units.ts";
import { exchangeOf, pathOf, queueRead, search } from "./endpoints.ts";
import { MergedSettles } from "./merged-settles.ts";
import { readPage, receivePage } from "./pages.ts";
import { ReadAhead } from "./read-ahead.ts";
import { RemoteDeadLetter, RemoteMessage } from "./remote-message.ts";
import { LONGEST_POLL_MS, polled } from "./requests.ts";
import { SendMerger } from "./send-merger.ts";
import type { Urls } from "./servers.ts";
import { type ConnectOptions, closed, type Exchange, Transport } from "./transport.ts";
import { WorkerCalls } from "./worker-calls.ts";

/**
 * A broker over HTTP, with the interface that `open` has. Nothing is sent until the first call. `url` is a string or
 * a `URL`, or a list of them for a cluster. Given a list, it goes to each topic's leader, and on to another broker
 * when one fails.
 */
export function connect(url: Urls, options: ConnectOptions = {}): api.Keelmq {
  const transport = new Transport(url, options);
  return traceSends(remoteBroker(transport, parseDuration(options.retryFor ?? "30s", "retryFor")));
}

type PlainOperation = Exclude<OperationName, OperationsWith<{ isCustom: true }>>;

export function remoteBroker(transport: Transport, retryForMs: number): api.Keelmq {
  const sends = new SendMerger(transport, retryForMs);
  const settles = new MergedSettles(transport);
  const readAhead = new ReadAhead(readQueue, systemClock);
  let closing: Promise<void> | undefined;
  let refusesCalls = false;

  function checkOpen(): void {
    if (refusesCalls) throw closed();
  }

  function call<T>(exchange: Exchange): Promise<T> {
    return refusesCalls ? Promise.reject(closed()) : transport.call(exchange);
  }

  /** Makes the request that the row describes, and takes the method's result out of the answer. */
  async function request<T>(name: EndpointName, ...args: unknown[]): Promise<T> {
    const { isVoid, listIn }: Operation = ENDPOINTS[name];
    const answer = await call<Record<string, unknown>>(exchangeOf(name, args));
    return (isVoid ? undefined : listIn ? answer[listIn] : answer) as T;
  }

  function readQueue(topic: string, options: api.ReadOptions): Promise<api.Page> {
    return polled(
      options.wait,
      (waitMs) => readPage(call, topic, queueRead(topic, options, waitMs)),
      hasMessages,
    );
  }

  /** Workers stop first, since the handlers that they are running may still call the broker. */
  async function close(): Promise<void> {
    await workers.stopAll();
    refusesCalls = true;
    await Promise.all([sends.drain(), settles.drain()]);
    await transport.close();
  }

  const mq: api.Keelmq = {
    ...methodsFrom<PlainOperation>((name, { isCustom }) =>
      isCustom ? undefined : (...args) => request(name, ...args),
    ),
    // Not `async`, which would add a promise to every send.
    send(topic, body, options) {
      try {
        checkOpen();
        return sends.send(topic, body, options);
      } catch (error) {
        return Promise.reject(error);
      }
    },
    async sendBatch(topic, messages, options) {
      checkOpen();
      return sends.sendMany(topic, messages, true, options) as Promise<api.Sent[]>;
    },
    async sendEach(topic, messages, options) {
      checkOpen();
      return sends.sendMany(topic, messages, false, options);
    },
    async read(topic, options = {}) {
      checkOpen();
      return readAhead.read(topic, options);
    },
    async receive(topic, group, { signal, ...options } = {}) {
      return polled(
        options.wait,
        async (waitMs) => {
          const exchange = exchangeOf("receive", [topic, group, { ...options, wait: waitMs }]);
          return receivePage(call, topic, { ...exchange, waitMs, signal });
        },
        hasMessages,
      );
    },
    async settle(topic, group, settlement) {
      checkOpen();
      return settles.settle(pathOf("settle", [topic, group]), settlement);
    },
    async job(topic, group, id, { signal, ...options } = {}) {
      const ask = (waitMs: number | undefined): Promise<api.JobInfo> =>
        call({ ...exchangeOf("job", [topic, group, id, { ...options, wait: waitMs }]), waitMs, signal });
      return polled(options.wait, ask, ({ state }) => hasEnded(state));
    },
    async putSchedule(topic, name, given) {
      const { body, contentType = impliedContentType(body), ...options } = checkObject(given);
      return request("putSchedule", topic, name, {
        ...options,
        contentType,
        ...bodyMembersOf(bodyBytes(body)),
      });
    },
    consume: (topic, group, handler, options) => workers.start(topic, group, handler, options),
    jobs: (name, options) => new JobHandle(mq, workers, name, options),
    events: (topic, options) => eventsOf(mq, topic, options),
    get: async (id) => new RemoteMessage(await request("get", id)),
    async find(topic, options = {}) {
      const found = await call<{ messages: api.MessageJson[] }>(search(topic, options));
      return { ...found, messages: found.messages.map((message) => new RemoteMessage(message)) };
    },
    async delayed(topic, options) {
      const page = await request<{ messages: api.MessageJson[] }>("delayed", topic, options);
      return { ...page, messages: page.messages.map((message) => new RemoteMessage(message)) };
    },
    async dead(topic, group, options) {
      const page = await request<{ messages: api.DeadLetterJson[] }>("dead", topic, group, options);
      return { ...page, messages: page.messages.map((letter) => new RemoteDeadLetter(letter)) };
    },
    groups: (topic, options) =>
      topic === undefined ? request("groups", options) : request("topicGroups", topic, options),
    deleteTopic: (name) => request("deleteTopic", name).then(() => readAhead.forget()),
    clean: () => call({ ...exchangeOf("clean", []), waitMs: LONGEST_POLL_MS }),
    reassign: (shard, replicas) => request("reassign", shard, { replicas }),
    forceLeader: (shard, broker) => request("forceLeader", shard, { broker }),
    close() {
      refusesCalls ||= workers.size === 0;
      closing ??= close();
      return closing;
    },
    [Symbol.asyncDispose]: () => mq.close(),
  };
  const workerCalls = new WorkerCalls(call);
  const workerQueue: api.WorkQueue = {
    ...mq,
    putGroup: (...args) => workerCalls.putGroup(...args),
    group: (...args) => workerCalls.group(...args),
    receive: (...args) => workerCalls.receive(...args),
  };
  const workers: Workers = new Workers(workerQueue, systemClock);
  return mq;
}

function hasMessages({ messages }: { messages: unknown[] }): boolean {
  return messages.length > 0;
}
