/** DeleteMessage, ChangeMessageVisibility and their batches. */
import type { Settlement } from "../api/types.ts";
import { hasCode } from "../runtime/errors.ts";
import { answerEach, checkEntries } from "./batch.ts";
import type { Call } from "./call.ts";
import { SqsError } from "./errors.ts";
import { foreignHandle, type Handle, handleIn } from "./ids.ts";
import { GROUP } from "./names.ts";
import type { Parts } from "./parts.ts";
import { leaseOf, type Queue } from "./queue.ts";
import { LONGEST_VISIBILITY_SECONDS } from "./queue-attributes.ts";
import { nameFor } from "./queues.ts";
import type { ReceiveAttempts } from "./receive-attempts.ts";
import { checkRange, invalidValue, required } from "./refusals.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

const DONE = {};
const NOT_IN_FLIGHT = "Message does not exist or is not available for visibility timeout change";
const VISIBILITY_RULE = `VisibilityTimeout must be an integer between 0 and ${LONGEST_VISIBILITY_SECONDS}`;

type Outcome = object | SqsError;

interface Change extends Handle {
  readonly leaseMs: number;
}

/**
 * How one action settles its handles, and what it answers for one whose lease is lost. On a standard queue, a handle
 * acts on its message even after a later receive.
 */
interface Verb<Checked extends Handle> {
  settlementOf(handles: readonly Checked[], isFifo: boolean): Settlement;
  lost(handle: Checked, isFifo: boolean): Outcome;
}

const DELETE: Verb<Handle> = {
  settlementOf: (handles, isFifo) => ({
    ack: handles.map(({ receipt }) =>
      isFifo ? { receipt, unlessLapsed: true } : { receipt, anyAttempt: true },
    ),
  }),
  lost: ({ text }, isFifo) =>
    isFifo ? invalidValue("ReceiptHandle", text, "The receipt handle has expired.") : DONE,
};

const CHANGE: Verb<Change> = {
  settlementOf: (changes, isFifo) => ({
    extend: changes.map(({ receipt, leaseMs }) => ({
      receipt,
      lease: leaseOf(leaseMs),
      anyAttempt: !isFifo,
    })),
  }),
  lost: ({ text }) => invalidValue("ReceiptHandle", text, `${NOT_IN_FLIGHT}.`),
};

/** AWS words the same fault differently for an entry, and its own .NET library compares both code and text. */
const CHANGE_ENTRY: Verb<Change> = {
  ...CHANGE,
  lost: () => new SqsError("ReceiptHandleIsInvalid", NOT_IN_FLIGHT),
};

export class Settling {
  readonly #parts: Parts;
  readonly #attempts: ReceiveAttempts;

  constructor(parts: Parts, attempts: ReceiveAttempts) {
    this.#parts = parts;
    this.#attempts = attempts;
  }

  delete(input: InputOf<"DeleteMessage">, call: Call): Promise<object> {
    return this.#on(input, call, (queue) => this.#settleOne(queue, DELETE, handleIn(input.ReceiptHandle)));
  }

  deleteBatch(input: InputOf<"DeleteMessageBatch">, call: Call): Promise<OutputOf<"DeleteMessageBatch">> {
    return this.#on(input, call, (queue) =>
      answerEach(
        checkEntries("DeleteMessageBatch", input.Entries),
        (entry) => handleIn(entry.ReceiptHandle),
        (handles) => this.#settle(queue, DELETE, handles),
      ),
    );
  }

  change(input: InputOf<"ChangeMessageVisibility">, call: Call): Promise<object> {
    return this.#on(input, call, (queue) => this.#settleOne(queue, CHANGE, this.#changeOf(input)));
  }

  changeBatch(
    input: InputOf<"ChangeMessageVisibilityBatch">,
    call: Call,
  ): Promise<OutputOf<"ChangeMessageVisibilityBatch">> {
    return this.#on(input, call, (queue) =>
      answerEach(
        checkEntries("ChangeMessageVisibilityBatch", input.Entries),
        (entry) => this.#changeOf(entry),
        (changes) => this.#settle(queue, CHANGE_ENTRY, changes),
      ),
    );
  }

  #on<T>(
    input: { readonly QueueUrl?: string | undefined },
    call: Call,
    work: (queue: Queue) => Promise<T>,
  ): Promise<T> {
    return this.#parts.queues.use(nameFor(input, "consume", call), "group", work);
  }

  #changeOf(given: InputOf<"ChangeMessageVisibility">): Change {
    const handle = handleIn(given.ReceiptHandle);
    const seconds = required("VisibilityTimeout", given.VisibilityTimeout);
    checkRange("VisibilityTimeout", seconds, 0, LONGEST_VISIBILITY_SECONDS, VISIBILITY_RULE);
    const usedSeconds = Math.floor((this.#parts.clock.now() - handle.receivedAtMs) / 1000);
    if (seconds > 0 && usedSeconds + seconds > LONGEST_VISIBILITY_SECONDS) {
      const reason = `Total VisibilityTimeout for the message is beyond the limit [${LONGEST_VISIBILITY_SECONDS} seconds]`;
      throw invalidValue("VisibilityTimeout", seconds, reason);
    }
    return { ...handle, leaseMs: seconds * 1000 };
  }

  async #settleOne<Checked extends Handle>(
    queue: Queue,
    verb: Verb<Checked>,
    handle: Checked,
  ): Promise<object> {
    const [outcome] = await this.#settle(queue, verb, [handle]);
    if (outcome instanceof SqsError) throw outcome;
    return DONE;
  }

  async #settle<Checked extends Handle>(
    queue: Queue,
    verb: Verb<Checked>,
    handles: readonly Checked[],
  ): Promise<Outcome[]> {
    try {
      const { failed } = await this.#parts.broker.settle(
        queue.topic,
        GROUP,
        verb.settlementOf(handles, queue.isFifo),
      );
      if (queue.isFifo) for (const { text } of handles) this.#attempts.noteUsed(text);
      return handles.map((handle) =>
        failed.some(({ receipt }) => receipt === handle.receipt) ? verb.lost(handle, queue.isFifo) : DONE,
      );
    } catch (error) {
      if (!hasCode(error, "invalid_receipt")) throw error;
      if (handles.length === 1) return handles.map(foreignHandle);
      // One false receipt fails the whole settlement, which then changes nothing.
      return (await Promise.all(handles.map((handle) => this.#settle(queue, verb, [handle])))).flat();
    }
  }
}
