/** Messages with what a group knows of them. */
import type { DeadLetter, DeadLetterJson, Delivery, DeliveryJson } from "../../api/types.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { StoredMessage } from "../reading/stored-message.ts";
import { offsetOf, queueIdOf } from "./events.ts";
import type { TrackedMessage } from "./group.ts";
import { keptPositionOf } from "./groups.ts";
import { receiptOf } from "./receipts.ts";

export function keptPosition(record: StoredRecord): { queue: number; offset: number; storedAt: number } {
  const { place, storedAt } = keptPositionOf(record.properties);
  return { queue: queueIdOf(place), offset: offsetOf(place), storedAt };
}

class GroupMessage extends StoredMessage {
  readonly lastError: string | undefined;

  constructor(item: TrackedMessage, record: StoredRecord, lastError: string | undefined) {
    const { topic } = item.group.id;
    super(topic, record, item.copy && record.topic !== topic ? keptPosition(record) : undefined);
    this.lastError = lastError;
  }
}

export class StoredDelivery extends GroupMessage implements Delivery {
  declare readonly toJSON: () => DeliveryJson;
  readonly receipt: string;
  readonly attempt: number;
  readonly leaseUntil: number;

  constructor(item: TrackedMessage, record: StoredRecord, lastError: string | undefined) {
    super(item, record, lastError);
    this.receipt = receiptOf(item.group, item.lease as string, item.place);
    this.attempt = item.attempt;
    this.leaseUntil = item.dueAt;
  }
}

export class StoredDeadLetter extends GroupMessage implements DeadLetter {
  declare readonly toJSON: () => DeadLetterJson;
  readonly attempts: number;
  readonly deadAt: number;

  constructor(item: TrackedMessage, record: StoredRecord, lastError: string | undefined) {
    super(item, record, lastError);
    this.attempts = item.attempt;
    this.deadAt = item.dueAt;
  }
}
