/** What the frames that a broker answers with hold. A column has one value for each message. */
import type { Frame } from "./frame.ts";
import type { Delivery, Message, Page, Sent } from "./types.ts";

export interface Columns {
  readonly topic: string;
  readonly id: string[];
  readonly queue: number[];
  /** -1 for a message that has none yet. */
  readonly offset: number[];
  readonly storedAt: number[];
}

export interface LeaseColumns {
  readonly receipt: string[];
  readonly attempt: number[];
  readonly leaseUntil: number[];
}

export type PageFields = Partial<
  Pick<Message, "dueAt" | "keys" | "tag" | "orderKey" | "contentType" | "properties"> &
    Pick<Delivery, "lastError">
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
