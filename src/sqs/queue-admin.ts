/** Makes, describes, changes, purges and deletes queues. */
import { LruCache } from "../runtime/lru-cache.ts";
import type { Call } from "./call.ts";
import { SqsError } from "./errors.ts";
import { arnOf, isFifoName, isQueueName, topicOf, urlOf } from "./names.ts";
import type { Parts } from "./parts.ts";
import { METADATA, newTopicOf, type Queue } from "./queue.ts";
import {
  type Attributes,
  changedAttributes,
  checkAttributes,
  defaultsOf,
  firstDifference,
  isAttributeOf,
  RETENTION_SECONDS,
  unknownAttribute,
} from "./queue-attributes.ts";
import { authorize, nameFor } from "./queues.ts";
import { checkTarget, redriveOf } from "./redrive.ts";
import { invalid, missing, required } from "./refusals.ts";
import { storedTags } from "./tags.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

const REMEMBERED_DELETES = 10_000;

export class QueueAdmin {
  readonly #parts: Parts;
  readonly #cooldownMs: number;
  /** When each name was deleted. A deleted topic has no metadata, so only this broker knows. */
  readonly #deletedAt = new LruCache<number>(REMEMBERED_DELETES);

  constructor(parts: Parts, cooldownMs: number) {
    this.#parts = parts;
    this.#cooldownMs = cooldownMs;
  }

  async create(input: InputOf<"CreateQueue">, call: Call): Promise<OutputOf<"CreateQueue">> {
    const { queues, clock } = this.#parts;
    const name = required("QueueName", input.QueueName);
    checkNewName(name, input.Attributes?.FifoQueue?.toLowerCase() === "true");
    authorize(name, "any", call);
    const isFifo = isFifoName(name);
    const named = checkAttributes(isFifo, input.Attributes ?? {});
    const tags = storedTags(name, input.tags ?? {}, []);
    await queues.change(name, async () => {
      const existing = await queues.find(name);
      if (existing) return this.#checkSame(existing, named);
      authorize(name, "admin", call);
      if (this.#isCoolingDown(this.#deletedAt.get(name))) {
        throw new SqsError(
          "QueueDeletedRecently",
          `You must wait ${this.#cooldownMs / 1000} seconds after deleting a queue before you can create another with the same name.`,
        );
      }
      const attributes = changedAttributes(defaultsOf(isFifo), named);
      await this.#checkRedrive(name, named, call);
      await queues.create(name, newTopicOf(name, attributes, tags, clock.now()));
    });
    return { QueueUrl: urlOf(name, call) };
  }

  async url(input: InputOf<"GetQueueUrl">, call: Call): Promise<OutputOf<"GetQueueUrl">> {
    const name = required("QueueName", input.QueueName);
    authorize(name, "any", call);
    await this.#parts.queues.get(name);
    return { QueueUrl: urlOf(name, call) };
  }

  async attributes(
    input: InputOf<"GetQueueAttributes">,
    call: Call,
  ): Promise<OutputOf<"GetQueueAttributes">> {
    const { queues } = this.#parts;
    const queue = await queues.get(nameFor(input, "any", call));
    const { ready, inFlight } = await queues.counts(queue);
    const createdAt = queue.timeOf("createdAt");
    const all: Readonly<Record<string, string>> = {
      QueueArn: arnOf(queue.name, call),
      ApproximateNumberOfMessages: String(ready),
      ApproximateNumberOfMessagesNotVisible: String(inFlight),
      ApproximateNumberOfMessagesDelayed: String(queue.info.delayed),
      CreatedTimestamp: String(Math.floor(createdAt / 1000)),
      LastModifiedTimestamp: String(Math.floor((queue.timeOf("modifiedAt") || createdAt) / 1000)),
      ...(await this.#withRetention(queue)),
    };
    const names = input.AttributeNames ?? [];
    for (const name of names)
      if (name !== "All" && !Object.hasOwn(all, name) && !isAttributeOf(queue.isFifo, name))
        throw unknownAttribute(name);
    if (names.includes("All")) return { Attributes: all };
    return { Attributes: Object.fromEntries(Object.entries(all).filter(([name]) => names.includes(name))) };
  }

  async setAttributes(input: InputOf<"SetQueueAttributes">, call: Call): Promise<object> {
    const { queues, clock } = this.#parts;
    const name = nameFor(input, "admin", call);
    await queues.change(name, async () => {
      const queue = await queues.get(name);
      const change = checkAttributes(queue.isFifo, input.Attributes ?? {});
      if (Object.keys(change).length === 0) throw missing("Attribute.Name");
      const after = changedAttributes(queue.attributes, change);
      await this.#checkRedrive(name, change, call);
      const changed = await queues.put(queue, queue.changeTo(after, clock.now()));
      // A shorter retention destroys messages.
      if (change.MessageRetentionPeriod)
        call.audit({ topic: queue.topic, retention: changed.info.retention });
      if (await queues.groupOf(changed)) await queues.reconcile(changed);
    });
    return {};
  }

  async purge(input: InputOf<"PurgeQueue">, call: Call): Promise<object> {
    const { queues, broker, clock } = this.#parts;
    const name = nameFor(input, "admin", call);
    await queues.change(name, async () => {
      const queue = await queues.get(name);
      if (this.#isCoolingDown(queue.timeOf("purgedAt") || undefined)) {
        throw new SqsError(
          "PurgeQueueInProgress",
          `Only one PurgeQueue operation on ${name} is allowed every ${this.#cooldownMs / 1000} seconds.`,
        );
      }
      await broker.purge(queue.topic);
      call.audit({ topic: queue.topic });
      // Noted afterwards, so that a purge that failed can be tried again at once.
      if (this.#cooldownMs > 0)
        await queues.put(queue, { metadata: { [METADATA.purgedAt]: String(clock.now()) } });
    });
    return {};
  }

  async delete(input: InputOf<"DeleteQueue">, call: Call): Promise<object> {
    const { queues, clock } = this.#parts;
    const name = nameFor(input, "admin", call);
    await queues.change(name, async () => {
      const queue = await queues.get(name);
      await queues.delete(queue);
      call.audit({ topic: queue.topic });
      this.#deletedAt.set(name, clock.now(), 1);
    });
    return {};
  }

  /** A clock that has stepped back far does not prolong it. */
  #isCoolingDown(sinceMs: number | undefined): boolean {
    return sinceMs !== undefined && Math.abs(this.#parts.clock.now() - sinceMs) < this.#cooldownMs;
  }

  async #checkSame(queue: Queue, named: Attributes): Promise<void> {
    const different = firstDifference(await this.#withRetention(queue), named);
    if (different === undefined) return;
    throw new SqsError(
      "QueueNameExists",
      `A queue already exists with the same name and a different value for attribute ${different}`,
    );
  }

  async #checkRedrive(name: string, { RedrivePolicy: text }: Attributes, call: Call): Promise<void> {
    if (!text) return;
    const redrive = redriveOf(text);
    // The policy makes the broker send to the target, which must not be a way around the caller's rights.
    if (isQueueName(redrive.target)) call.authorize("send", topicOf(redrive.target));
    checkTarget(name, redrive, (await this.#parts.queues.find(redrive.target))?.attributes);
  }

  /** A retention that SQS could not have set shows as the nearest that it could. */
  async #withRetention({ attributes, info }: Queue): Promise<Attributes> {
    const retention = info.retention ?? (await this.#parts.broker.status()).retentionMs;
    const seconds = retention === "forever" ? Infinity : Math.round(retention / 1000);
    const { min, max } = RETENTION_SECONDS;
    return { ...attributes, MessageRetentionPeriod: String(Math.min(max, Math.max(min, seconds))) };
  }
}

function checkNewName(name: string, isFifo: boolean): void {
  if (isQueueName(name) && isFifoName(name) === isFifo) return;
  throw invalid(
    isFifo
      ? "The name of a FIFO queue can only include alphanumeric characters, hyphens, or underscores, must end with .fifo suffix and be 1 to 80 in length."
      : "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length",
  );
}
