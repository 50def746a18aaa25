/** ReceiveMessage. */
import { LIMITS } from "../api/limits.ts";
import type { Delivery, Settled } from "../api/types.ts";
import { hasCode } from "../runtime/errors.ts";
import type { Call } from "./call.ts";
import { SqsError } from "./errors.ts";
import { checkToken, handleIn } from "./ids.ts";
import { GROUP } from "./names.ts";
import type { Parts } from "./parts.ts";
import { leaseOf, type Queue } from "./queue.ts";
import { LONGEST_VISIBILITY_SECONDS, LONGEST_WAIT_SECONDS } from "./queue-attributes.ts";
import { nameFor } from "./queues.ts";
import type { ReceiveAttempts } from "./receive-attempts.ts";
import { hasExpired, type Received, receivedOf } from "./received.ts";
import { checkRange } from "./refusals.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

const MOST_MESSAGES = 10;
const WAIT_RULE = `Must be >= 0 and <= ${LONGEST_WAIT_SECONDS}, if provided.`;
/** After this many pages with nothing but expired messages, a receive answers, and leaves the rest to the next. */
const MOST_ROUNDS = 100;

type Input = InputOf<"ReceiveMessage">;

export class Receiving {
  readonly #parts: Parts;
  readonly #attempts: ReceiveAttempts;

  constructor(parts: Parts, attempts: ReceiveAttempts) {
    this.#parts = parts;
    this.#attempts = attempts;
  }

  receive(input: Input, call: Call): Promise<OutputOf<"ReceiveMessage">> {
    const { queues, clock } = this.#parts;
    return queues.use(nameFor(input, "consume", call), "group", async (queue) => {
      const { MaxNumberOfMessages: max = 1, WaitTimeSeconds: wait, VisibilityTimeout: visibility } = input;
      checkRange("MaxNumberOfMessages", max, 1, MOST_MESSAGES);
      checkRange("WaitTimeSeconds", wait, 0, LONGEST_WAIT_SECONDS, WAIT_RULE);
      checkRange("VisibilityTimeout", visibility, 0, LONGEST_VISIBILITY_SECONDS);
      // Some clients send one to a standard queue too, where it means nothing.
      const attemptId = queue.isFifo ? input.ReceiveRequestAttemptId : undefined;
      checkToken("ReceiveRequestAttemptId", attemptId);
      const leaseMs = visibility === undefined ? queue.visibilityMs : visibility * 1000;
      const waitMs = wait === undefined ? queue.waitMs : wait * 1000;

      const earlier = attemptId && this.#attempts.find(queue.topic, attemptId, clock.elapsed());
      if (earlier && (await this.#renew(queue, earlier, leaseMs))) return { Messages: earlier };
      const deliveries = await this.#lease(queue, max, leaseMs, waitMs, call);
      if (deliveries.length === 0) {
        if (waitMs === 0 && !queue.isFifo && (await queues.isAtLimit(queue))) throw overLimit();
        return {};
      }
      queues.noteLeased(queue, deliveries.length);
      const messages = receivedOf(queue, deliveries, input, call, clock.now(), leaseMs);
      if (attemptId) this.#attempts.remember(queue.topic, attemptId, messages, clock.elapsed());
      return { Messages: messages };
    });
  }

  /** The broker hides what has expired within a minute, and counts a dead letter's age from its move. SQS is exact. */
  async #lease(queue: Queue, max: number, lease: number, waitMs: number, call: Call): Promise<Delivery[]> {
    const { broker, clock } = this.#parts;
    const deadlineMs = clock.elapsed() + waitMs;
    const signal = waitMs > 0 ? call.signal : undefined;
    for (let round = 0, wait = waitMs; round < MOST_ROUNDS; round++) {
      const options = { max, lease: leaseOf(lease), wait, signal, keyBatch: queue.isFifo, mustExist: true };
      const { messages } = await broker.receive(queue.topic, GROUP, options);
      const nowMs = clock.now();
      const expired = messages.filter((each) => hasExpired(queue, each, nowMs));
      if (expired.length === 0) return messages;
      await broker.settle(queue.topic, GROUP, { ack: expired.map(({ receipt }) => receipt) });
      if (expired.length < messages.length) return messages.filter((each) => !expired.includes(each));
      wait = Math.max(0, Math.floor(deadlineMs - clock.elapsed()));
    }
    return [];
  }

  /** Whether each of the messages was still leased under its handle. If not, nobody will get those handles, so all are freed. */
  async #renew({ topic }: Queue, messages: readonly Received[], leaseMs: number): Promise<boolean> {
    const receipts = messages.map(({ ReceiptHandle }) => handleIn(ReceiptHandle).receipt);
    const extend = (ms: number): Promise<Settled> =>
      this.#parts.broker.settle(topic, GROUP, {
        extend: receipts.map((receipt) => ({ receipt, lease: leaseOf(ms) })),
      });
    try {
      if ((await extend(leaseMs)).failed.length === 0) return true;
      this.#attempts.noteUsed(messages[0]?.ReceiptHandle as string);
      await extend(0);
    } catch (error) {
      // They came from an earlier queue of this name.
      if (!hasCode(error, "invalid_receipt")) throw error;
    }
    return false;
  }
}

function overLimit(): SqsError {
  return new SqsError(
    "OverLimit",
    `The queue has ${LIMITS.unsettled} messages in flight, which is the limit. Delete some, or let them become visible.`,
  );
}
