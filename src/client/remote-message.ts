import { messageJson } from "../api/message-json.ts";
import type {
  DeadLetter,
  DeadLetterJson,
  Delivery,
  DeliveryJson,
  Message,
  MessageJson,
} from "../api/types.ts";
import { type DeliveriesFrame, idIn, type LeaseColumns, type MessagesFrame } from "./answer-frames.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

abstract class Readable {
  abstract readonly body: Uint8Array;
  abstract toJSON(): MessageJson;

  text(): string {
    return decoder.decode(this.body);
  }

  json<T>(): T {
    return JSON.parse(this.text());
  }

  [Symbol.for("nodejs.util.inspect.custom")](): MessageJson {
    return this.toJSON();
  }
}

/** A message that came as JSON. */
export class RemoteMessage extends Readable implements Message {
  readonly id: string;
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly dueAt: number | undefined;
  readonly keys: readonly string[];
  readonly tag: string | undefined;
  readonly orderKey: string | undefined;
  readonly contentType: string | undefined;
  readonly properties: Readonly<Record<string, string>>;
  readonly #wire: MessageJson;
  #body: Uint8Array | undefined;

  constructor(wire: MessageJson) {
    super();
    this.id = wire.id;
    this.topic = wire.topic;
    this.queue = wire.queue;
    this.offset = wire.offset ?? -1;
    this.storedAt = wire.storedAt;
    this.dueAt = wire.dueAt;
    this.keys = wire.keys;
    this.tag = wire.tag;
    this.orderKey = wire.orderKey;
    this.contentType = wire.contentType;
    this.properties = wire.properties;
    this.#wire = wire;
  }

  get body(): Uint8Array {
    const { body, bodyBase64 } = this.#wire;
    this.#body ??= bodyBase64 === undefined ? encoder.encode(body) : fromBase64(bodyBase64);
    return this.#body;
  }

  toJSON(): MessageJson {
    return messageJson(this);
  }
}

export class RemoteDeadLetter extends RemoteMessage implements DeadLetter {
  readonly attempts: number;
  readonly deadAt: number;
  readonly lastError: string | undefined;

  constructor(wire: DeadLetterJson) {
    super(wire);
    this.attempts = wire.attempts;
    this.deadAt = wire.deadAt;
    this.lastError = wire.lastError;
  }

  override toJSON(): DeadLetterJson {
    const { attempts, deadAt, lastError } = this;
    return { ...super.toJSON(), ...(lastError !== undefined && { lastError }), attempts, deadAt };
  }
}

/** A message in a frame. Its body is a view of the frame's bytes, made when first used. */
export class FramedMessage extends Readable implements Message {
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly #frame: MessagesFrame;
  readonly #index: number;
  #body: Uint8Array | undefined;

  constructor(frame: MessagesFrame, index: number) {
    super();
    const { head } = frame;
    this.topic = head.topic;
    this.queue = head.queue[index] as number;
    this.offset = head.offset[index] as number;
    this.storedAt = head.storedAt[index] as number;
    this.#frame = frame;
    this.#index = index;
  }

  get id(): string {
    return idIn(this.#frame.head, this.#index);
  }

  get dueAt(): number | undefined {
    return this.#frame.fields(this.#index).dueAt;
  }

  get tag(): string | undefined {
    return this.#frame.fields(this.#index).tag;
  }

  get orderKey(): string | undefined {
    return this.#frame.fields(this.#index).orderKey;
  }

  get contentType(): string | undefined {
    return this.#frame.fields(this.#index).contentType;
  }

  /** A copy, as are the properties, because the messages of a frame share them. */
  get keys(): readonly string[] {
    return this.#frame.fields(this.#index).keys?.slice() ?? [];
  }

  get properties(): Readonly<Record<string, string>> {
    return { ...this.#frame.fields(this.#index).properties };
  }

  get body(): Uint8Array {
    this.#body ??= this.#frame.body(this.#index);
    return this.#body;
  }

  toJSON(): MessageJson {
    return messageJson(this);
  }
}

export class FramedDelivery extends FramedMessage implements Delivery {
  readonly receipt: string;
  readonly attempt: number;
  readonly leaseUntil: number;
  readonly lastError: string | undefined;

  constructor(frame: DeliveriesFrame, index: number) {
    super(frame, index);
    const leases: LeaseColumns = frame.head;
    this.receipt = leases.receipt[index] as string;
    this.attempt = leases.attempt[index] as number;
    this.leaseUntil = leases.leaseUntil[index] as number;
    this.lastError = frame.fields(index).lastError;
  }

  override toJSON(): DeliveryJson {
    const { receipt, attempt, leaseUntil, lastError } = this;
    return { ...super.toJSON(), ...(lastError !== undefined && { lastError }), receipt, attempt, leaseUntil };
  }
}

/** Node 20 has no `Uint8Array.fromBase64`. */
function fromBase64(base64: string): Uint8Array {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}
