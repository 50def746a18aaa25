import { messageJson } from "./message-json.ts";
import type { Message, MessageJson } from "./types.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** A message that came over HTTP. */
export class RemoteMessage implements Message {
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
    this.id = wire.id;
    this.topic = wire.topic;
    this.queue = wire.queue;
    this.offset = wire.offset;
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

  text(): string {
    return decoder.decode(this.body);
  }

  json<T>(): T {
    return JSON.parse(this.text());
  }

  toJSON(): MessageJson {
    return messageJson(this);
  }
}

/** Node 20 has no `Uint8Array.fromBase64`. */
function fromBase64(base64: string): Uint8Array {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}
