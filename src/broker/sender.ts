import { batchTooLarge, LIMITS } from "../client/limits.ts";
import type { BatchMessage, Body, SendOptions, Sent } from "../client/types.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { controlDraft } from "../store/format/control.ts";
import type { Draft } from "../store/format/encoder.ts";
import { CONTROL_TOPIC } from "../store/format/topics.ts";
import type { ConsumeQueue } from "../store/queues/consume-queue.ts";
import type { Store } from "../store/store.ts";
import { invalid } from "./arguments.ts";
import type { LongPolls } from "./long-polls.ts";
import { BATCH_MEMBERS, draftOf, SEND_OPTIONS } from "./outgoing.ts";
import type { TopicEvent, Topics } from "./topics.ts";

/** Takes messages in: checks them, gives each its queue, and appends them. */
export class Sender {
  readonly #store: Store;
  readonly #topics: Topics;
  readonly #polls: LongPolls;

  constructor(store: Store, topics: Topics, polls: LongPolls) {
    this.#store = store;
    this.#topics = topics;
    this.#polls = polls;
  }

  /** Not `async`, which would add a promise to every send. */
  send(name: string, body: Body, options?: SendOptions): Promise<Sent> {
    try {
      const draft = draftOf(body, options, SEND_OPTIONS);
      const queueId = options?.queue;
      return this.#store.writer.write("send", () => this.#appendOne(name, draft, queueId), draft);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async sendBatch(name: string, messages: readonly BatchMessage[]): Promise<Sent[]> {
    checkBatchLength(messages);
    const drafts: Draft[] = [];
    let bytes = 0;
    for (const message of messages) {
      const draft = batchDraft(message, drafts.length);
      bytes += draft.bodyBytes + draft.propertiesBytes;
      if (bytes > LIMITS.batchBytes) throw batchTooLarge();
      drafts.push(draft);
    }
    const queueIds = messages.map((message) => message.queue);
    return this.#store.writer.write("send", () => this.#appendAll(name, drafts, queueIds), drafts);
  }

  #appendOne(name: string, draft: Draft, queueId: number | undefined): Sent {
    const topic = this.#topics.find(name);
    if (!topic) return this.#appendAll(name, [draft], [queueId])[0] as Sent;
    const queue = topic.queueFor(draft, queueId);
    this.#store.append(queue, draft);
    this.#polls.noteWritten(topic, draft.logOffset + draft.size);
    return this.#sent(queue, draft);
  }

  /** A new topic is made in the same batch as its first messages, so a refused send leaves no topic behind. */
  #appendAll(name: string, drafts: readonly Draft[], queueIds: readonly (number | undefined)[]): Sent[] {
    const store = this.#store;
    let topic = this.#topics.find(name);
    const placed = topic ?? this.#topics.propose(name, 1);
    const queues = drafts.map((draft, index) => placed.queueFor(draft, queueIds[index]));
    if (topic) store.appendBatch(queues, drafts);
    else {
      const event: TopicEvent = { type: "topic", name, queues: 1 };
      store.appendBatch(
        [store.queues.of(CONTROL_TOPIC.broker, 0), ...queues],
        [controlDraft(event), ...drafts],
      );
      topic = this.#topics.apply(event);
    }
    this.#polls.noteWritten(topic, store.log.end);
    return drafts.map((draft, index) => this.#sent(queues[index] as ConsumeQueue, draft));
  }

  #sent(queue: ConsumeQueue, draft: Draft): Sent {
    const { ids, log } = this.#store;
    return {
      id: ids.idAt(draft.logOffset),
      topic: queue.topic,
      queue: queue.queueId,
      offset: draft.queueOffset,
      storedAt: log.storedAt,
    };
  }
}

function checkBatchLength(messages: readonly BatchMessage[]): void {
  if (!Array.isArray(messages) || messages.length === 0) {
    throw invalid("The batch has no messages", "pass an array with at least one, as in [{ body: 'text' }]");
  }
  if (messages.length > LIMITS.batchMessages) {
    throw new BrokerError("too_large", {
      problem: `The batch has ${messages.length} messages, and the limit is ${LIMITS.batchMessages}`,
      remedy: "send it as several batches",
    });
  }
}

function batchDraft(message: BatchMessage, index: number): Draft {
  try {
    if (typeof message !== "object" || message?.body === undefined) {
      throw invalid(`It is ${quote(message)}, with no body`, "write it as { body: ... }");
    }
    return draftOf(message.body, message, BATCH_MEMBERS);
  } catch (error) {
    if (!(error instanceof BrokerError)) throw error;
    const problem = `Message ${index} of the batch: ${error.message}`;
    throw new BrokerError(error.code, { problem, details: { ...error.details, index } });
  }
}
