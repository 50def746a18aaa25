import { bodyTooLarge, LIMITS, tooLarge } from "../../api/limits.ts";
import { decodeProperties, PROPERTY } from "../../api/record/properties.ts";
import type { Sent } from "../../api/types.ts";
import { Appender } from "../../broker/sending/appender.ts";
import type { Outgoing } from "../../broker/sending/outgoing.ts";
import type { Services } from "../../broker/services.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { Draft, type Origin } from "../../store/format/encoder.ts";
import { checksumOf } from "../../store/format/record.ts";
import { topicFor } from "./group-topics.ts";

export type { Origin };

/** A message as a RocketMQ client sent it. */
export interface Incoming {
  readonly body: Uint8Array;
  /** Encoded as in a record. */
  readonly properties: string;
  readonly origin: Origin;
  readonly queueId: number | undefined;
}

/** Text that has none of these has no property that delays a message, or that must be left out. */
const NOTEWORTHY = /__|DELAY|TIMER_|TRAN_MSG/;

/** Takes in what RocketMQ's producers send. */
export class Intake {
  readonly #core: Services;
  readonly #appender: Appender;
  readonly #delayLevelsMs: readonly number[];

  constructor(services: Services, delayLevelsMs: readonly number[]) {
    this.#core = services;
    this.#appender = new Appender(services);
    this.#delayLevelsMs = delayLevelsMs;
  }

  /** A level past the last counts as the last. */
  delayOfLevel(level: number): number {
    return this.#delayLevelsMs[Math.min(level, this.#delayLevelsMs.length) - 1] ?? 0;
  }

  check({ body, properties: text, origin, queueId }: Incoming): Outgoing {
    if (body.length > LIMITS.bodyBytes) throw bodyTooLarge();
    if (text.length > LIMITS.propertiesBytes) throw propertiesTooLarge();
    const properties = decodeProperties(text);
    // Every send waits for the flush.
    properties.delete("WAIT");
    let delayMs: number | undefined;
    let atMs: number | undefined;
    let prepare = false;
    if (NOTEWORTHY.test(text)) {
      dropOwn(properties);
      ({ delayMs, atMs } = this.#waitOf(properties));
      prepare = properties.get("TRAN_MSG")?.toLowerCase() === "true";
      properties.delete("TRAN_MSG");
      if (prepare && (delayMs ?? atMs) !== undefined)
        throw illegal("A transactional message cannot be delayed", "leave the delay out");
    }
    const draft = new Draft(body, properties, origin);
    if (draft.propertiesBytes > LIMITS.propertiesBytes) throw propertiesTooLarge();
    return { draft, queueId, idempotencyKey: undefined, priority: 0, delayMs, atMs, prepare };
  }

  /** Makes a topic of one queue if it is missing, even under a name that users cannot take. */
  async makeTopic(name: string): Promise<void> {
    const { journal } = this.#core;
    await journal.write(() => journal.append(topicFor(this.#core, name)));
  }

  /** The answer's id is not the producer's: it ends in the record's log offset. */
  send(name: string, message: Outgoing): Promise<Sent> {
    return this.#withRoom(name, [message], () => this.#send(name, message));
  }

  /** All or nothing, and all to one queue. */
  sendBatch(name: string, messages: readonly Outgoing[]): Promise<Sent[]> {
    return this.#withRoom(name, messages, () => this.#sendBatch(name, messages));
  }

  /** A topic that has reached its own `maxSize` makes room first, or refuses. */
  #withRoom<T>(name: string, messages: readonly Outgoing[], send: () => Promise<T>): Promise<T> {
    const topic = this.#core.state.topics.find(name);
    if (!topic?.isFull) return send();
    for (const { draft } of messages) draft.copyBody();
    return this.#core.expirer
      .makeRoom(name)
      .then(() => (topic.refusal ? Promise.reject(topic.refusal) : send()));
  }

  #send(name: string, message: Outgoing): Promise<Sent> {
    const { store, state } = this.#core;
    if (message.prepare) return this.#prepare(name, message);
    const operation = (): Sent =>
      (message.delayMs ?? message.atMs) === undefined
        ? this.#appender.appendPlain(state.topics.get(name), message.draft, message.queueId)
        : this.#append(name, message);
    return store.write("send", operation, message.draft);
  }

  #sendBatch(name: string, messages: readonly Outgoing[]): Promise<Sent[]> {
    if (messages.some(({ delayMs, atMs, prepare }) => prepare || (delayMs ?? atMs) !== undefined))
      throw illegal("A batch cannot hold a delayed or transactional message", "send that one alone");
    const { store, state } = this.#core;
    const operation = (): Sent[] => {
      const { draft, queueId: asked } = messages[0] as Outgoing;
      const { queueId } = state.topics.get(name).queueFor(draft, asked);
      const bound = asked === undefined ? messages.map((each) => ({ ...each, queueId })) : messages;
      return this.#appender.append(name, bound, false);
    };
    return store.write(
      "send",
      operation,
      messages.map(({ draft }) => draft),
    );
  }

  #append(name: string, message: Outgoing): Sent {
    return this.#appender.append(this.#core.state.topics.get(name).name, [message], false)[0] as Sent;
  }

  /** A transaction is known by its id. A producer's second try replaces its first, and nothing else may. */
  async #prepare(name: string, message: Outgoing): Promise<Sent> {
    const { store, state } = this.#core;
    const { draft } = message;
    const id = draft.givenId ?? "";
    const earlier = state.transactions.open.get(id);
    if (earlier) {
      await store.acknowledge();
      const first = await store.finder.stored(earlier.logOffset);
      if (earlier.topic !== name || first?.bodyChecksum !== checksumOf(draft.body as Uint8Array))
        throw idInUse(id);
    }
    const operation = (): Sent => {
      if (!earlier && state.transactions.open.has(id)) throw idInUse(id);
      return this.#append(name, message);
    };
    return store.write("send", operation, draft);
  }

  #waitOf(properties: ReadonlyMap<string, string>): { delayMs?: number; atMs?: number } {
    const numberIn = (name: string): number | undefined => {
      const text = properties.get(name);
      if (text === undefined) return undefined;
      if (/^-?\d{1,15}$/.test(text)) return Number(text);
      throw illegal(`The property ${name} is ${quote(text)}`, "give a whole number");
    };
    if (properties.has("TIMER_DEL_UNIQKEY"))
      throw illegal("TIMER_DEL_UNIQKEY is not supported", "cancel the message by its id, over HTTP");
    const level = numberIn("DELAY") ?? 0;
    if (level > 0) return { delayMs: this.delayOfLevel(level) };
    const seconds = numberIn("TIMER_DELAY_SEC");
    const delayMs = seconds === undefined ? numberIn("TIMER_DELAY_MS") : seconds * 1000;
    const atMs = numberIn("TIMER_DELIVER_MS");
    const waitMs = delayMs ?? (atMs ?? 0) - this.#core.store.clock.now();
    if (waitMs <= 0) return {};
    if (waitMs > LIMITS.delayMs) throw illegal("The timer is over a hundred years", "give a shorter one");
    return delayMs === undefined ? { atMs: atMs as number } : { delayMs };
  }
}

/** Drops keelmq's own properties. A consumer that forwards a message sends back those of the record that it read. */
function dropOwn(properties: Map<string, string>): void {
  for (const name of properties.keys()) {
    if (name === PROPERTY.checksum || (name.startsWith("__k") && name !== PROPERTY.contentType))
      properties.delete(name);
  }
}

export function illegal(problem: string, remedy: string): BrokerError {
  return new BrokerError("invalid_request", { problem, remedy, details: { about: "message" } });
}

function idInUse(id: string): BrokerError {
  return illegal(`The id ${quote(id)} belongs to another open transaction`, "send a new Message object");
}

function propertiesTooLarge(): BrokerError {
  return tooLarge("The sum of the properties", LIMITS.propertiesBytes, "move some of it to the body");
}
