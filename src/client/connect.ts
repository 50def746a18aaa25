import { LIMITS } from "./limits.ts";
import { RemoteMessage } from "./remote-message.ts";
import { batchSend, idSegment, jsonExchange, plainSend, queueRead, search, topicPath } from "./requests.ts";
import { type ConnectOptions, Transport } from "./transport.ts";
import type {
  BatchMessage,
  Body,
  Cleaned,
  FindOptions,
  Found,
  Health,
  Keelmq,
  Message,
  MessageJson,
  Page,
  ReadOptions,
  SendOptions,
  Sent,
  Status,
  TopicInfo,
  TopicOptions,
} from "./types.ts";

/** Node's and Bun's `fetch` give up after five quiet minutes, so a longer wait takes two requests. */
const LONGEST_POLL_MS = 4 * 60_000;

type PageJson = Omit<Page, "messages"> & { readonly messages: MessageJson[] };

/** A broker over HTTP, with the interface that `open` has. Nothing is sent until the first call. */
export function connect(url: string | URL, options: ConnectOptions = {}): Keelmq {
  return new RemoteBroker(new Transport(url, options));
}

class RemoteBroker implements Keelmq {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async send(topic: string, body: Body, options: SendOptions = {}): Promise<Sent> {
    const plain = plainSend(topic, body, options);
    if (plain) return this.#transport.call(plain);
    const [sent] = await this.sendBatch(topic, [{ ...options, body }]);
    return sent as Sent;
  }

  async sendBatch(topic: string, messages: readonly BatchMessage[]): Promise<Sent[]> {
    return (await this.#transport.call<{ results: Sent[] }>(batchSend(topic, messages))).results;
  }

  async read(topic: string, options: ReadOptions = {}): Promise<Page> {
    const exchange = queueRead(topic, options);
    const { waitMs = 0 } = exchange;
    if (waitMs > LONGEST_POLL_MS && waitMs <= LIMITS.waitMs) {
      const first = await this.read(topic, { ...options, wait: LONGEST_POLL_MS });
      if (first.messages.length > 0) return first;
      return this.read(topic, { ...options, wait: waitMs - LONGEST_POLL_MS });
    }
    const page = await this.#transport.call<PageJson>(exchange);
    return { ...page, messages: page.messages.map((message) => new RemoteMessage(message)) };
  }

  async get(id: string): Promise<Message> {
    return new RemoteMessage(await this.#get(`/v1/messages/${idSegment(id)}`));
  }

  async find(topic: string, options: FindOptions = {}): Promise<Found> {
    const found = await this.#transport.call<{ messages: MessageJson[] }>(search(topic, options));
    return { ...found, messages: found.messages.map((message) => new RemoteMessage(message)) };
  }

  async topics(): Promise<TopicInfo[]> {
    return (await this.#get<{ topics: TopicInfo[] }>("/v1/topics")).topics;
  }

  async topic(name: string): Promise<TopicInfo> {
    return this.#get(topicPath(name));
  }

  async putTopic(name: string, options: TopicOptions): Promise<TopicInfo> {
    return this.#transport.call(jsonExchange("PUT", topicPath(name), options));
  }

  async deleteTopic(name: string): Promise<void> {
    await this.#transport.call({ method: "DELETE", path: topicPath(name) });
  }

  clean(): Promise<Cleaned> {
    return this.#transport.call({ method: "POST", path: "/v1/admin/clean", waitMs: LONGEST_POLL_MS });
  }

  status(): Promise<Status> {
    return this.#get("/v1/status");
  }

  health(): Promise<Health> {
    return this.#get("/healthz");
  }

  close(): Promise<void> {
    return this.#transport.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #get<T>(path: string): Promise<T> {
    return this.#transport.call({ method: "GET", path });
  }
}
