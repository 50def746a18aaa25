/** Messages with what a group knows of them. */
import type { DeadLetter, DeadLetterJson, Delivery, DeliveryJson } from "../../api/types.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { StoredMessage } from "../reading/stored-message.ts";
import { offsetOf, queueIdOf } from "./events.ts";
import type { TrackedMessage } from "./group.ts";
import { keptPositionOf } from "./groups.ts";
import { receiptOf } from "./receipts.ts";

export function keptPosition(record: StoredRecord): { queue: number; offset: number; storedAt: number } {
  const { position, storedAt } = keptPositionOf(record.properties);
  return { queue: queueIdOf(position), offset: offsetOf(position), storedAt };
}

class GroupMessage extends StoredMessage {
  readonly lastError: string | undefined;

  constructor(message: TrackedMessage, record: StoredRecord, lastError: string | undefined) {
    const { topic } = message.group.id;
    super(topic, record, message.copy && record.topic !== topic ? keptPosition(record) : undefined);
    this.lastError = lastError;
  }
}

export class StoredDelivery extends GroupMessage implements Delivery {
  declare readonly toJSON: () => DeliveryJson;
  readonly receipt: string;
  readonly attempt: number;
  readonly leaseUntil: number;
  readonly timeout: number | undefined;
  readonly firstLeasedAt: number | undefined;

  constructor(message: TrackedMessage, record: StoredRecord, lastError: string | undefined) {
    super(message, record, lastError);
    this.receipt = receiptOf(message.group, message.lease as string, message.position);
    this.attempt = message.attempt;
    this.leaseUntil = message.dueAt;
    this.timeout = message.group.settings.timeout;
    this.firstLeasedAt = message.attempt > 1 ? message.firstLeasedAt : undefined;
  }
}

export class StoredDeadLetter extends GroupMessage implements DeadLetter {
  declare readonly toJSON: () => DeadLetterJson;
  readonly attempts: number;
  readonly deadAt: number;

  constructor(message: TrackedMessage, record: StoredRecord, lastError: string | undefined) {
    super(message, record, lastError);
    this.attempts = message.attempt;
    this.deadAt = message.dueAt;
  }
}
