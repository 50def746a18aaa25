import { PROPERTY, type Properties } from "../../api/record/properties.ts";
import type { Transaction } from "../../api/types.ts";
import { destinationOf } from "./parked.ts";

export interface TransactionEndedEvent {
  readonly type: "transaction-ended";
  readonly id: string;
}

export interface OpenTransaction extends Transaction {
  /** Of the prepared message's newest copy. */
  readonly logOffset: number;
  readonly weight: number;
}

/** The open transactions, oldest first. */
export class TransactionState {
  readonly open = new Map<string, OpenTransaction>();
  bytes = 0;

  constructor(saved: readonly OpenTransaction[] = []) {
    for (const transaction of saved) this.#put(transaction);
  }

  get saved(): OpenTransaction[] {
    return [...this.open.values()];
  }

  /** A prepared message, or a later copy of one. */
  applyRecord(id: string, properties: Properties, logOffset: number, storedAt: number, weight: number): void {
    const { topic } = destinationOf(properties);
    const preparedAt = this.open.get(id)?.preparedAt ?? storedAt;
    this.#put({
      id,
      topic,
      preparedAt,
      expiresAt: Number(properties.get(PROPERTY.expiresAt)),
      logOffset,
      weight,
    });
  }

  end(id: string): void {
    this.bytes -= this.open.get(id)?.weight ?? 0;
    this.open.delete(id);
  }

  endTopic(topic: string): void {
    for (const transaction of this.open.values()) if (transaction.topic === topic) this.end(transaction.id);
  }

  #put(transaction: OpenTransaction): void {
    if (!this.open.has(transaction.id)) this.bytes += transaction.weight;
    this.open.set(transaction.id, transaction);
  }
}
