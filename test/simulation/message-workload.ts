/**
 * Sends, batches and changes to topics. After a stop the store must equal the model after some prefix of the
 * writes that were not refused, and that prefix must hold every write that the mode promised to keep.
 */
import assert from "node:assert/strict";
import { offsetInId } from "../../src/api/record/ids.ts";
import type { Message, Sent } from "../../src/api/types.ts";
import type { BrokerSettings } from "../../src/broker/settings.ts";
import { BrokerError, hasCode } from "../../src/runtime/errors.ts";
import {
  applied,
  emptyModel,
  MOST_QUEUES,
  type Model,
  type ModelMessage,
  type ModelQueue,
  type ModelTopic,
  nextOffsetOf,
  type Write,
} from "./message-model.ts";
import type { Random } from "./random.ts";
import type { Scenario } from "./scenario.ts";
import { readAsRecords, sendAsFrame } from "./shortcuts.ts";
import { checkTimes } from "./time-rules.ts";
import type { Life, Stop, Workload } from "./workload.ts";

const TOPICS = ["a", "b", "c"];
const KEYS = ["Aa", "BB", "k"];
const MISTAKES = ["queue_not_found", "topic_not_found", "topic_conflict", "offset_expired"];

const FLOOD_BODY_BYTES = 15_000;
/** One to notice a segment, one to end it, one for it to age, and one for the records that those wrote. */
const MOST_RETENTIONS_TO_EXPIRE = 4;

/** A message's age counts from its send, or from its store time if the store was misled into an earlier one. */
function agesFrom({ sentAt, storedAt }: ModelMessage, { clock }: Life): number {
  return Math.min(sentAt, storedAt ?? clock.earliestSince(sentAt));
}

interface Attempt {
  readonly write: Write;
  outcome: "unknown" | "acknowledged" | "refused";
  /** It must survive any stop. */
  durable: boolean;
}

export class MessageWorkload implements Workload {
  readonly #random: Random;
  readonly #settings: BrokerSettings;
  #model = emptyModel(TOPICS);
  #attempts: Attempt[] = [];
  #answers: Promise<void>[] = [];
  #errors: unknown[] = [];
  #keptPageCache = true;
  #stops = 0;
  #sent = 0;
  #checkedAtMs = 0;

  constructor(random: Random, { settings }: Scenario) {
    this.#random = random;
    this.#settings = settings;
  }

  async act(life: Life): Promise<void> {
    const random = this.#random;
    const topic = random.pick(TOPICS);
    const roll = random.below(100);
    if (this.#settings.maxSize !== undefined && roll < 10) await this.#flood(life, topic);
    else if (roll < 76) this.#send(life, topic, roll < 50 ? 1 : 2 + random.below(4));
    else if (roll < 83) {
      const queues = 1 + random.below(MOST_QUEUES);
      this.#attempt(life, { type: "put", topic, queues }, life.broker.putTopic(topic, { queues }));
    } else if (roll < 92) await this.#readLive(life, topic);
    else {
      await life.until(Promise.all(this.#answers));
      // A deletion may overtake sends that wait for room, so none is left waiting.
      if (roll < 95)
        await life.until(this.#attempt(life, { type: "delete", topic }, life.broker.deleteTopic(topic)));
    }
  }

  noteClosed(): void {
    for (const attempt of this.#attempts) attempt.durable ||= attempt.outcome === "acknowledged";
  }

  noteStopped({ keptPageCache, flushedOffset }: Stop): void {
    this.#keptPageCache &&= keptPageCache;
    // After the first stop, other records may have taken the offsets of these.
    if (this.#stops++ > 0) return;
    for (const attempt of this.#attempts) {
      const id = attempt.write.type === "send" ? attempt.write.messages.at(-1)?.id : undefined;
      attempt.durable ||= id !== undefined && (offsetInId(id) as number) < flushedOffset;
    }
  }

  async check(life: Life): Promise<void> {
    if (this.#errors.length > 0) throw this.#errors[0];
    const model = { ...(await this.#survivingModel(life)) };
    for (const name of TOPICS) {
      const { queueCount, queues } = model[name] as ModelTopic;
      const checked = [...queues];
      for (let id = 0; id < queueCount; id++)
        checked[id] = await this.#checkQueue(life, name, id, queues[id] as ModelQueue);
      model[name] = { queueCount, queues: checked };
    }
    await this.#checkLookups(life, model);
    if (!life.isAlive()) return;
    this.#model = model;
    this.#attempts = [];
    this.#answers = [];
    this.#keptPageCache = true;
    this.#stops = 0;
    const wasMisled = !life.clock.isTrustedSince(this.#checkedAtMs);
    this.#checkedAtMs = life.clock.trueNow;
    if (!life.retention.mayKeepUnconsumed && this.#random.chance(wasMisled ? 0.5 : 0.01))
      await this.#checkExpiry(life);
  }

  /** Whatever the clock has done, every message goes within a few retentions. */
  async #checkExpiry({ broker, clock, isAlive }: Life): Promise<void> {
    const isLeft = async (): Promise<boolean> =>
      (await broker.topics()).some(
        ({ name, queues }) =>
          TOPICS.includes(name) && queues.some(({ minOffset, maxOffset }) => minOffset < maxOffset),
      );
    for (let retentions = 0; (await isLeft()) && isAlive(); retentions++) {
      assert.ok(retentions < MOST_RETENTIONS_TO_EXPIRE, "Messages outlive their retention");
      clock.skip(this.#settings.retention as number);
      await broker.clean();
    }
  }

  /** Fills a store that has a `maxSize`, at once or slower than it looks at the disk. */
  async #flood(life: Life, topic: string): Promise<void> {
    const pauseMs = this.#random.pick([0, 2200]);
    for (let sends = 4 + this.#random.below(28); sends > 0; sends--) {
      await life.until(this.#send(life, topic, 1, FLOOD_BODY_BYTES));
      if (pauseMs > 0) await life.pass(pauseMs);
    }
  }

  #send(life: Life, topic: string, count: number, bodyBytes?: number): Promise<void> {
    const random = this.#random;
    const queueCount = this.#model[topic]?.queueCount || 1;
    const isFramed = this.#sent % 3 === 0;
    const messages = Array.from({ length: count }, (): ModelMessage => {
      const length = bodyBytes ?? random.below(random.pick([20, 400, 2400 / count]));
      return {
        queue: random.below(isFramed ? 1 : queueCount),
        body: `${this.#sent++} ${random.pick(["x", "y", "\0"]).repeat(length)}`,
        key: random.chance(0.4) ? random.pick(KEYS) : undefined,
        sentAt: life.clock.trueNow,
      };
    });
    const batch = messages.map(({ body, queue, key }) => ({ body, queue, keys: key ? [key] : undefined }));
    const { body, ...options } = batch[0] as (typeof batch)[number];
    const sending = isFramed
      ? sendAsFrame(life.broker, topic, batch, `request-${this.#sent}`)
      : count > 1
        ? life.broker.sendBatch(topic, batch)
        : life.broker.send(topic, body, options);
    const noted = sending.then((answer) => {
      if (!life.isAlive()) return;
      ([answer].flat() as Sent[]).forEach((sent, index) => {
        const { id, offset, storedAt } = sent;
        const message = Object.assign(messages[index] as ModelMessage, { id, offset, storedAt });
        checkTimes(life.clock, message.sentAt, sent);
        life.retention.noteStored(id, agesFrom(message, life));
      });
    });
    return this.#attempt(life, { type: "send", topic, messages }, noted);
  }

  #attempt(life: Life, write: Write, call: Promise<unknown>): Promise<void> {
    const attempt: Attempt = { write, outcome: "unknown", durable: false };
    const acknowledge = (): void => {
      if (life.isAlive()) Object.assign(attempt, { outcome: "acknowledged", durable: this.#isSync });
    };
    const refuse = (error: unknown): void => {
      if (error instanceof BrokerError && error.code !== "outcome_unknown") attempt.outcome = "refused";
      if (!hasCode(error, ...MISTAKES, "overloaded", "store_full")) life.excuse(error);
    };
    const answer = call.then(acknowledge, refuse).catch((error: unknown) => void this.#errors.push(error));
    this.#attempts.push(attempt);
    this.#answers.push(answer);
    return answer;
  }

  get #isSync(): boolean {
    return this.#settings.flush === "sync";
  }

  /** Under `sync`, what a reader has seen is promised as firmly as what a sender was told. */
  async #readLive(life: Life, topic: string): Promise<void> {
    const reading =
      this.#sent % 2 === 0 ? readAsRecords(life.broker, topic) : life.broker.read(topic, { limit: 1000 });
    const page = await life.until(reading).catch((error: unknown) => {
      if (!hasCode(error, ...MISTAKES)) life.excuse(error);
    });
    const seen = new Set(page?.messages.map((message) => message.text()));
    for (const attempt of this.#attempts) {
      const { write } = attempt;
      if (write.type !== "send" || !write.messages.some(({ body }) => seen.has(body))) continue;
      assert.notEqual(attempt.outcome, "refused", "A refused message was read");
      attempt.durable ||= this.#isSync;
    }
  }

  async #survivingModel({ broker }: Life): Promise<Model> {
    const attempts = this.#attempts.filter(({ outcome }) => outcome !== "refused");
    const keepsAcknowledged = this.#keptPageCache && this.#settings.writeMode === "mapped";
    const models = [this.#model];
    for (const { write } of attempts) models.push(applied(models.at(-1) as Model, write));
    // A put that changes nothing writes nothing, and so can overtake a send that waits for room.
    const isIdle = ({ write }: Attempt, index: number): boolean =>
      write.type === "put" && models[index]?.[write.topic]?.queueCount === write.queues;
    const promised =
      1 +
      attempts.findLastIndex(
        (each, index) =>
          !isIdle(each, index) && (each.durable || (keepsAcknowledged && each.outcome === "acknowledged")),
      );

    const counts = new Map((await broker.topics()).map(({ name, queues }) => [name, queues.length]));
    const survived = models.findLastIndex((model) =>
      Object.entries(model).every(
        ([name, { queueCount, queues }]) =>
          queueCount === (counts.get(name) ?? 0) &&
          queues.every((queue, id) => {
            // Asked of the store, since a deleted topic does not show the offsets that it must keep.
            const { minOffset = 0, nextOffset = 0 } = broker.store.queues.find(name, id) ?? {};
            return nextOffset === nextOffsetOf(queue) && minOffset >= queue.minOffset;
          }),
      ),
    );
    if (survived === -1) {
      const states = Array.from(broker.store.queues, ({ state }) => state.slice(0, 4).join(" "));
      assert.fail(`Lost or invented: no prefix of the writes gives ${states.join(", ")}`);
    }
    assert.ok(survived >= promised, `Lost a write: ${promised} were promised and ${survived} survived`);
    return models[survived] as Model;
  }

  async #checkQueue(life: Life, topic: string, queue: number, expected: ModelQueue): Promise<ModelQueue> {
    const { messages: page, minOffset } = await life.broker.read(topic, { queue, limit: 1000 });
    // The cleaner may be at work: what it has taken by the end of a call can be in the answer or not.
    const found = page.filter(({ offset }) => offset >= minOffset);
    const expired = expected.messages.slice(0, minOffset - expected.minOffset);
    const messages = expected.messages.slice(expired.length);
    if (expired.some((message) => agesFrom(message, life) > life.retention.cutoffMs))
      assert.fail(`Lost an unexpired message of ${topic}/${queue}`);
    assert.equal(found.length, messages.length, `Lost or repeated messages of ${topic}/${queue}`);
    messages.forEach((message, index) => {
      const actual = found[index] as Message;
      const offset = minOffset + index;
      message.id ??= actual.id;
      message.offset ??= offset;
      message.storedAt ??= actual.storedAt;
      life.retention.noteStored(message.id, agesFrom(message, life));
      const same =
        actual.text() === message.body &&
        actual.id === message.id &&
        actual.storedAt === message.storedAt &&
        actual.keys[0] === message.key &&
        actual.offset === offset &&
        message.offset === offset;
      if (!same) assert.fail(`Offset ${offset} of ${topic}/${queue} holds another message`);
    });
    life.tally.messagesChecked += messages.length;
    life.tally.messagesExpired += expired.length;
    return { minOffset, messages };
  }

  async #checkLookups({ broker }: Life, model: Model): Promise<void> {
    const random = this.#random;
    const [topic, key] = [random.pick(TOPICS), random.pick(KEYS)];
    const { queueCount, queues } = model[topic] as ModelTopic;
    const messages = queues.flatMap((queue) => queue.messages);
    const { format, log } = broker.store;
    // The log's start moves a moment before its queues follow.
    const isTrimmed = (id = ""): boolean =>
      (!format.hasArchive && (offsetInId(id) ?? log.start) < log.start) ||
      Object.entries(model).some(([name, { queues }]) =>
        queues.some((each, queue) =>
          each.messages.some(
            (message) =>
              message.id === id && (message.offset as number) < broker.store.queues.of(name, queue).minOffset,
          ),
        ),
      );
    if (queueCount > 0) {
      const { messages: found } = await broker.find(topic, { key, limit: 1000 });
      const keyed = messages.filter((message) => message.key === key);
      keyed.sort((a, b) => Number.parseInt(a.body, 10) - Number.parseInt(b.body, 10));
      assert.deepEqual(
        found.flatMap(({ id }) => (isTrimmed(id) && keyed.some((each) => each.id === id) ? [] : id)),
        keyed.flatMap(({ id }) => (isTrimmed(id) ? [] : id)),
        `The key ${key} of ${topic} finds other messages`,
      );
    }
    const sent = this.#attempts.flatMap(({ write }) => (write.type === "send" ? write.messages : []));
    const message = random.pick([...messages, ...sent].filter(({ id }) => id));
    if (!message) return;
    const kept = Object.values(model).some((each) => each.queues[message.queue]?.messages.includes(message));
    const found = await broker.get(message.id as string).catch((error: unknown) => {
      if (!hasCode(error, "message_not_found")) throw error;
    });
    if (kept && isTrimmed(message.id)) return;
    assert.equal(found?.text(), kept ? message.body : undefined, `The id ${message.id} finds something else`);
  }
}
