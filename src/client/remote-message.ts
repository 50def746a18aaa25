import { BaseMessage, definePlainFields } from "../api/message.ts";
import { PLAIN_FIELDS } from "../api/message-fields.ts";
import type { DeadLetter, DeadLetterJson, Delivery, DeliveryJson, MessageJson } from "../api/types.ts";
import { type DeliveriesFrame, idIn, type LeaseColumns, type MessagesFrame } from "./answer-frames.ts";

const encoder = new TextEncoder();

/** A message that came as JSON. All of its fields but the body are its own properties. */
export class RemoteMessage extends BaseMessage {
  readonly id: string;
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly dueAt: number | undefined;
  readonly keys: readonly string[];
  declare readonly properties: Readonly<Record<string, string>>;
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
    for (const name of PLAIN_FIELDS) (this as Record<string, unknown>)[name] = wire[name];
    this.properties = wire.properties;
    this.#wire = wire;
  }

  get body(): Uint8Array {
    const { body, bodyBase64 } = this.#wire;
    this.#body ??= bodyBase64 === undefined ? encoder.encode(body) : fromBase64(bodyBase64);
    return this.#body;
  }
}

export class RemoteDeadLetter extends RemoteMessage implements DeadLetter {
  declare readonly toJSON: () => DeadLetterJson;
  readonly attempts: number;
  readonly deadAt: number;
  readonly lastError: string | undefined;

  constructor(wire: DeadLetterJson) {
    super(wire);
    this.attempts = wire.attempts;
    this.deadAt = wire.deadAt;
    this.lastError = wire.lastError;
  }
}

/** A message in a frame. Its body is a view of the frame's bytes, made when first used. */
export class FramedMessage extends BaseMessage {
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly #frame: MessagesFrame;
  readonly #index: number;
  #body: Uint8Array | undefined;

  static {
    definePlainFields(
      FramedMessage.prototype,
      (name) =>
        function () {
          return this.#frame.fields(this.#index)[name];
        },
    );
  }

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
}

export class FramedDelivery extends FramedMessage implements Delivery {
  declare readonly toJSON: () => DeliveryJson;
  readonly receipt: string;
  readonly attempt: number;
  readonly leaseUntil: number;
  readonly timeout: number | undefined;
  readonly firstLeasedAt: number | undefined;
  readonly lastError: string | undefined;

  constructor(frame: DeliveriesFrame, index: number) {
    super(frame, index);
    const leases: LeaseColumns = frame.head;
    this.receipt = leases.receipt[index] as string;
    this.attempt = leases.attempt[index] as number;
    this.leaseUntil = leases.leaseUntil[index] as number;
    this.timeout = leases.timeout;
    this.firstLeasedAt = leases.firstLeasedAt?.[index] ?? undefined;
    this.lastError = frame.fields(index).lastError;
  }
}

/** Node 20 has no `Uint8Array.fromBase64`. */
function fromBase64(base64: string): Uint8Array {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}
