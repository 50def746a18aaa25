/** Asks for pages of messages, and reads them in whichever encoding the broker chose. */
import type { Delivery, Page } from "../api/types.ts";
import { BrokerError } from "../runtime/errors.ts";
import { type DeliveriesFrame, type PageFrame, undoSteps } from "./answer-frames.ts";
import { FRAME_TYPE, Frame } from "./frame.ts";
import {
  canCheckRecords,
  type DeliveriesHead,
  RawDelivery,
  RawMessage,
  RECORDS_TYPE,
  type Records,
} from "./records.ts";
import { FramedDelivery, FramedMessage } from "./remote-message.ts";
import type { Exchange } from "./transport.ts";

export type Call = <T>(exchange: Exchange) => Promise<T>;
type Offsets = Omit<Page, "messages">;

const FRAME_OR_RECORDS = `${RECORDS_TYPE}, ${FRAME_TYPE}`;

function asking(exchange: Exchange): Exchange {
  return { ...exchange, accept: canCheckRecords() ? FRAME_OR_RECORDS : FRAME_TYPE };
}

export async function readPage(call: Call, topic: string, exchange: Exchange): Promise<Page> {
  const answer =
    (await call<PageFrame | Records<Offsets> | undefined>(asking(exchange))) ??
    // A record is damaged. For a frame the broker checks them itself, and ends the page there or names the place.
    (await call<PageFrame>({ ...exchange, accept: FRAME_TYPE }));
  const { nextOffset, minOffset, maxOffset } = answer.head;
  const messages =
    answer instanceof Frame
      ? undoSteps(answer.head).offset.map((_, index) => new FramedMessage(answer, index))
      : answer.starts.map((at) => new RawMessage(topic, answer, at));
  return { messages, nextOffset, minOffset, maxOffset };
}

export async function receivePage(
  call: Call,
  topic: string,
  exchange: Exchange,
): Promise<{ messages: Delivery[] }> {
  const answer = await call<DeliveriesFrame | Records<DeliveriesHead> | undefined>(asking(exchange));
  if (!answer) throw damagedOnTheWay();
  const messages =
    answer instanceof Frame
      ? undoSteps(answer.head).offset.map((_, index) => new FramedDelivery(answer, index))
      : answer.starts.map((_, index) => new RawDelivery(topic, answer, index));
  return { messages };
}

/** The broker checks what it leases, so the fault is not its store's. */
function damagedOnTheWay(): BrokerError {
  return new BrokerError("outcome_unknown", {
    problem: "The messages of a receive were damaged between the broker and this client",
    remedy: "receive again; they return when their lease ends",
  });
}
