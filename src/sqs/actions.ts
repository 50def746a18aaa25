/** SQS's actions, done through the broker's public interface. Both wire protocols call them. */
import type { Logger } from "@logtape/logtape";
import type { Keelmq } from "../api/types.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Call } from "./call.ts";
import { listDeadLetterSources, listQueues } from "./listing.ts";
import { MoveTasks } from "./move-tasks.ts";
import type { Parts } from "./parts.ts";
import { addPermission, removePermission } from "./permissions.ts";
import { QueueAdmin } from "./queue-admin.ts";
import { Queues } from "./queues.ts";
import { ReceiveAttempts } from "./receive-attempts.ts";
import { Receiving } from "./receiving.ts";
import { sendMessage, sendMessageBatch } from "./sending.ts";
import { Settling } from "./settling.ts";
import { listTags, tagQueue, untagQueue } from "./tags.ts";
import type { ActionName, InputOf, OutputOf } from "./wire/shapes.ts";

export interface ActionParts {
  readonly broker: Keelmq;
  readonly clock: Clock;
  /** How long a second purge, and a deleted queue's name, are refused. */
  readonly cooldownMs: number;
  readonly log: Logger;
}

type Handlers = {
  readonly [Name in ActionName]: (input: InputOf<Name>, call: Call) => Promise<OutputOf<Name>>;
};

export class Actions implements AsyncDisposable {
  readonly #handlers: Handlers;
  readonly #moves: MoveTasks;

  constructor({ broker, clock, cooldownMs, log }: ActionParts) {
    const parts: Parts = { broker, clock, queues: new Queues(broker, clock) };
    const admin = new QueueAdmin(parts, cooldownMs);
    const attempts = new ReceiveAttempts();
    const receiving = new Receiving(parts, attempts);
    const settling = new Settling(parts, attempts);
    const moves = new MoveTasks(parts, log);
    this.#moves = moves;
    this.#handlers = {
      CreateQueue: (input, call) => admin.create(input, call),
      GetQueueUrl: (input, call) => admin.url(input, call),
      ListQueues: (input, call) => listQueues(parts, input, call),
      DeleteQueue: (input, call) => admin.delete(input, call),
      PurgeQueue: (input, call) => admin.purge(input, call),
      GetQueueAttributes: (input, call) => admin.attributes(input, call),
      SetQueueAttributes: (input, call) => admin.setAttributes(input, call),
      SendMessage: (input, call) => sendMessage(parts, input, call),
      SendMessageBatch: (input, call) => sendMessageBatch(parts, input, call),
      ReceiveMessage: (input, call) => receiving.receive(input, call),
      DeleteMessage: (input, call) => settling.delete(input, call),
      DeleteMessageBatch: (input, call) => settling.deleteBatch(input, call),
      ChangeMessageVisibility: (input, call) => settling.change(input, call),
      ChangeMessageVisibilityBatch: (input, call) => settling.changeBatch(input, call),
      TagQueue: (input, call) => tagQueue(parts, input, call),
      UntagQueue: (input, call) => untagQueue(parts, input, call),
      ListQueueTags: (input, call) => listTags(parts, input, call),
      ListDeadLetterSourceQueues: (input, call) => listDeadLetterSources(parts, input, call),
      AddPermission: (input, call) => addPermission(parts, input, call),
      RemovePermission: (input, call) => removePermission(parts, input, call),
      StartMessageMoveTask: (input, call) => moves.start(input, call),
      ListMessageMoveTasks: (input, call) => moves.list(input, call),
      CancelMessageMoveTask: (input, call) => moves.cancel(input, call),
    };
  }

  /** It rejects with an `SqsError`, a `BrokerError`, or the reason of `call.signal`. */
  run<Name extends ActionName>(name: Name, input: InputOf<Name>, call: Call): Promise<OutputOf<Name>> {
    try {
      return this.#handlers[name](input, call);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Ends the move tasks. The broker must still be open, so that they can record that. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.#moves[Symbol.asyncDispose]();
  }
}
