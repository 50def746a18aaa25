import { eventsOf } from "../api/events.ts";
import type * as api from "../api/types.ts";
import { Workers } from "../api/workers.ts";
import { systemClock } from "../runtime/clock.ts";
import type { BrokerError } from "../runtime/errors.ts";
import { parseDuration } from "../runtime/units.ts";
import { type DeliveriesFrame, type PageFrame, undoSteps } from "./answer-frames.ts";
import { MergedSettles } from "./merged-settles.ts";
import { Outbox } from "./outbox.ts";
import { ReadAhead } from "./read-ahead.ts";
import { FramedDelivery, FramedMessage, RemoteDeadLetter, RemoteMessage } from "./remote-message.ts";
import {
  groupPath,
  idSegment,
  jsonExchange,
  LONGEST_POLL_MS,
  polled,
  queryOf,
  queueRead,
  search,
  topicPath,
} from "./requests.ts";
import type { Urls } from "./servers.ts";
import { type ConnectOptions, closed, type Exchange, type PeerOptions, Transport } from "./transport.ts";

/**
 * A broker over HTTP, with the interface that `open` has. Nothing is sent until the first call. Given several of a
 * cluster's brokers, it goes to each topic's leader, and on to another when one fails.
 */
export function connect(url: Urls, options: ConnectOptions = {}): api.Keelmq {
  return new RemoteBroker(new Transport(url, options), parseDuration(options.retryFor ?? "30s", "retryFor"));
}

/** Another broker of the cluster. A send gets one try: its caller decides about more, under its own request key. */
export function connectToPeer(url: string, options: PeerOptions): api.Keelmq {
  return new RemoteBroker(Transport.toPeer(url, options), 0);
}

class RemoteBroker implements api.Keelmq {
  readonly #transport: Transport;
  readonly #outbox: Outbox;
  readonly #settles: MergedSettles;
  readonly #readAhead = new ReadAhead((topic, options) => this.#readPage(topic, options), systemClock);
  readonly #workers = new Workers(this, systemClock);
  #closing: Promise<void> | undefined;
  #refusesCalls = false;

  constructor(transport: Transport, retryForMs: number) {
    this.#transport = transport;
    this.#outbox = new Outbox(transport, retryForMs);
    this.#settles = new MergedSettles(transport);
  }

  /** Not `async`, which would add a promise to every send. */
  send(topic: string, body: api.Body, options?: api.SendOptions): Promise<api.Sent> {
    try {
      this.#checkOpen();
      return this.#outbox.send(topic, body, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async sendBatch(
    topic: string,
    messages: readonly api.BatchMessage[],
    options?: api.BatchOptions,
  ): Promise<api.Sent[]> {
    this.#checkOpen();
    return this.#outbox.sendMany(topic, messages, true, options) as Promise<api.Sent[]>;
  }

  async sendEach(
    topic: string,
    messages: readonly api.BatchMessage[],
    options?: api.BatchOptions,
  ): Promise<(api.Sent | BrokerError)[]> {
    this.#checkOpen();
    return this.#outbox.sendMany(topic, messages, false, options);
  }

  consume(topic: string, group: string, handler: api.Handler, options?: api.ConsumeOptions): api.Worker {
    return this.#workers.start(topic, group, handler, options);
  }

  async read(topic: string, options: api.ReadOptions = {}): Promise<api.Page> {
    this.#checkOpen();
    return this.#readAhead.read(topic, options);
  }

  events(topic: string, options?: api.EventOptions): AsyncIterable<api.TopicEvent> {
    return eventsOf(this, topic, options);
  }

  async get(id: string): Promise<api.Message> {
    return new RemoteMessage(await this.#get(`/v1/messages/${idSegment(id)}`));
  }

  async find(topic: string, options: api.FindOptions = {}): Promise<api.Found> {
    const found = await this.#call<{ messages: api.MessageJson[] }>(search(topic, options));
    return { ...found, messages: found.messages.map((message) => new RemoteMessage(message)) };
  }

  async cancel(id: string): Promise<void> {
    await this.#call({ method: "DELETE", path: `/v1/messages/${idSegment(id)}` });
  }

  async commit(id: string): Promise<api.Sent> {
    return this.#post(`/v1/transactions/${idSegment(id)}/commit`);
  }

  async rollback(id: string): Promise<void> {
    await this.#post(`/v1/transactions/${idSegment(id)}/rollback`);
  }

  async transactions(): Promise<api.Transaction[]> {
    return (await this.#get<{ transactions: api.Transaction[] }>("/v1/transactions")).transactions;
  }

  async topics(options: api.ListOptions = {}): Promise<api.TopicInfo[]> {
    return (await this.#get<{ topics: api.TopicInfo[] }>(`/v1/topics?${queryOf(options)}`)).topics;
  }

  async topic(name: string): Promise<api.TopicInfo> {
    return this.#get(topicPath(name));
  }

  async putTopic(name: string, options: api.TopicOptions): Promise<api.TopicInfo> {
    return this.#call(jsonExchange("PUT", topicPath(name), options));
  }

  async deleteTopic(name: string): Promise<void> {
    await this.#call({ method: "DELETE", path: topicPath(name) });
    this.#readAhead.forget();
  }

  async putGroup(topic: string, group: string, options: api.GroupOptions = {}): Promise<api.GroupInfo> {
    return this.#call(jsonExchange("PUT", groupPath(topic, group), options));
  }

  async group(topic: string, group: string): Promise<api.GroupInfo> {
    return this.#get(groupPath(topic, group));
  }

  async groups(topic?: string, options: api.ListOptions = {}): Promise<api.GroupInfo[]> {
    const path = `${topic === undefined ? "/v1" : topicPath(topic)}/groups?${queryOf(options)}`;
    return (await this.#get<{ groups: api.GroupInfo[] }>(path)).groups;
  }

  async deleteGroup(topic: string, group: string): Promise<void> {
    await this.#call({ method: "DELETE", path: groupPath(topic, group) });
  }

  async receive(
    topic: string,
    group: string,
    options: api.ReceiveOptions = {},
  ): Promise<{ messages: api.Delivery[] }> {
    const { signal, ...others } = options;
    const path = `${groupPath(topic, group)}/receive`;
    return polled(options.wait, async (waitMs) => {
      const exchange = jsonExchange("POST", path, { ...others, wait: waitMs });
      const frame = await this.#call<DeliveriesFrame>({ ...exchange, framed: true, waitMs, signal });
      return { messages: undoSteps(frame.head).offset.map((_, index) => new FramedDelivery(frame, index)) };
    });
  }

  async settle(topic: string, group: string, settlement: api.Settlement): Promise<api.Settled> {
    this.#checkOpen();
    return this.#settles.settle(`${groupPath(topic, group)}/settle`, settlement);
  }

  async dead(topic: string, group: string, options: api.DeadOptions = {}): Promise<api.DeadLetters> {
    const page = await this.#get<{ messages: api.DeadLetterJson[] }>(
      `${groupPath(topic, group)}/dead?${queryOf(options)}`,
    );
    return { ...page, messages: page.messages.map((letter) => new RemoteDeadLetter(letter)) };
  }

  async redrive(topic: string, group: string, selection?: api.DeadSelection): Promise<{ redriven: number }> {
    return this.#post(`${groupPath(topic, group)}/redrive`, selection);
  }

  async discard(topic: string, group: string, selection?: api.DeadSelection): Promise<{ discarded: number }> {
    return this.#post(`${groupPath(topic, group)}/discard`, selection);
  }

  async seek(topic: string, group: string, options: api.SeekOptions): Promise<api.Sought> {
    return this.#post(`${groupPath(topic, group)}/seek`, options);
  }

  async pause(topic: string, group: string): Promise<api.GroupInfo> {
    return this.#post(`${groupPath(topic, group)}/pause`);
  }

  async resume(topic: string, group: string): Promise<api.GroupInfo> {
    return this.#post(`${groupPath(topic, group)}/resume`);
  }

  async clean(): Promise<api.Cleaned> {
    return this.#call({ method: "POST", path: "/v1/admin/clean", waitMs: LONGEST_POLL_MS });
  }

  status(): Promise<api.Status> {
    return this.#get("/v1/status");
  }

  health(): Promise<api.Health> {
    return this.#get("/healthz");
  }

  cluster(): Promise<api.ClusterInfo> {
    return this.#get("/v1/cluster");
  }

  async clusterGroups(): Promise<api.ClusterGroup[]> {
    return (await this.#get<{ groups: api.ClusterGroup[] }>("/v1/cluster/groups")).groups;
  }

  async reassign(shard: number, replicas: readonly number[]): Promise<void> {
    await this.#post(`/v1/cluster/shards/${Number(shard)}/reassign`, { replicas });
  }

  async electPreferred(): Promise<void> {
    await this.#call({ method: "POST", path: "/v1/cluster/elect" });
  }

  async configure(settings: Parameters<api.ClusterAdmin["configure"]>[0]): Promise<void> {
    await this.#post("/v1/cluster/settings", settings);
  }

  async forceLeader(shard: number, broker: number): Promise<void> {
    await this.#post(`/v1/cluster/shards/${Number(shard)}/force`, { broker });
  }

  close(): Promise<void> {
    this.#refusesCalls ||= this.#workers.size === 0;
    this.#closing ??= this.#close();
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Workers go first, since what they are running may still call the broker. */
  async #close(): Promise<void> {
    await this.#workers.stopAll();
    this.#refusesCalls = true;
    await Promise.all([this.#outbox.drain(), this.#settles.drain()]);
    await this.#transport.close();
  }

  async #readPage(topic: string, options: api.ReadOptions): Promise<api.Page> {
    return polled(options.wait, async (waitMs) => {
      const frame = await this.#call<PageFrame>(queueRead(topic, options, waitMs));
      const { nextOffset, minOffset, maxOffset } = frame.head;
      const messages = undoSteps(frame.head).offset.map((_, index) => new FramedMessage(frame, index));
      return { messages, nextOffset, minOffset, maxOffset };
    });
  }

  #checkOpen(): void {
    if (this.#refusesCalls) throw closed();
  }

  #call<T>(exchange: Exchange): Promise<T> {
    return this.#refusesCalls ? Promise.reject(closed()) : this.#transport.call(exchange);
  }

  #get<T>(path: string): Promise<T> {
    return this.#call({ method: "GET", path });
  }

  #post<T>(path: string, value: object = {}): Promise<T> {
    return this.#call(jsonExchange("POST", path, value));
  }
}
