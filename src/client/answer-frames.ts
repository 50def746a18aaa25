/** What the frames that a broker answers with hold. A column has one value for each message. */

import type { PlainField } from "../api/message-fields.ts";
import type { Delivery, Message, Page, Sent } from "../api/types.ts";
import type { Frame } from "./frame.ts";

/** Each number is sent as its difference from the one before, which is shorter, and quicker to write and parse. */
export interface Columns {
  readonly topic: string;
  /** All of them, end to end. */
  readonly ids: string;
  readonly idEnd: number[];
  readonly queue: number[];
  /** -1 for a message that has none yet. */
  readonly offset: number[];
  readonly storedAt: number[];
}

export interface LeaseColumns {
  readonly receipt: string[];
  readonly attempt: number[];
  readonly leaseUntil: number[];
  /** The messages of one receive share it. */
  readonly timeout?: number | undefined;
  /** Left out if all are on their first attempt. */
  readonly firstLeasedAt?: (number | null)[] | undefined;
}

export type PageFields = Partial<
  Pick<Message, "dueAt" | "keys" | PlainField | "properties"> & Pick<Delivery, "lastError">
>;

export interface ResultFields extends Pick<Sent, "dueAt" | "expiresAt"> {
  readonly repeat?: true;
  /** A problem document. The message's columns then mean nothing. */
  readonly error?: Record<string, unknown>;
}

export type MessagesFrame<More = unknown> = Frame<Columns & More, PageFields>;
export type PageFrame = MessagesFrame<Omit<Page, "messages">>;
export type DeliveriesFrame = MessagesFrame<LeaseColumns>;
export type ResultsFrame = Frame<Columns, ResultFields>;

export function stepsOf<Row>(rows: readonly Row[], figureOf: (row: Row) => number): number[] {
  let last = 0;
  return rows.map((row) => {
    const step = figureOf(row) - last;
    last += step;
    return step;
  });
}

/** Turns the differences back into the numbers, in place. */
export function undoSteps(head: Columns): Columns {
  for (const column of [head.idEnd, head.queue, head.offset, head.storedAt]) {
    for (let index = 1; index < column.length; index++)
      (column[index] as number) += column[index - 1] as number;
  }
  return head;
}

export function idIn({ ids, idEnd }: Columns, index: number): string {
  return ids.slice(index === 0 ? 0 : idEnd[index - 1], idEnd[index]);
}
