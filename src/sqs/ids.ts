/** What SQS calls a message, its place in a FIFO queue, and a delivery of it. Pure. */
import { offsetInId } from "../api/record/ids.ts";
import { SqsError } from "./errors.ts";
import { md5 } from "./message-attributes.ts";
import { invalidValue, required } from "./refusals.ts";
import { shown } from "./text.ts";

const OWN_ID = /^[0-9A-F]{32}$/;
const TOKEN = /^[!-~]{1,128}$/;
const HANDLE = /^([\w.-]{1,100})\.at-([0-9a-z]{1,10})$/;

/** A UUID in form. An id that a RocketMQ client chose can be any text, and is hashed. */
export function messageIdOf(id: string): string {
  const hex = OWN_ID.test(id) ? id.toLowerCase() : md5(id);
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-${hex.slice(12, 16)}-${hex.slice(16, 20)}-${hex.slice(20)}`;
}

/** Always 20 digits, so that it also rises when compared as text. */
export function sequenceNumberOf(id: string): string {
  return `1${String(offsetInId(id) ?? 0).padStart(19, "0")}`;
}

/** The rule for the ids that callers choose: of a group, of a send and of a receive. */
export function checkToken(parameter: string, token: string | undefined): void {
  if (token === undefined || TOKEN.test(token)) return;
  const reason = `${parameter} can only include alphanumeric and punctuation characters. 1 to 128 in length.`;
  throw invalidValue(parameter, token, reason);
}

export interface Handle {
  readonly text: string;
  readonly receipt: string;
  readonly receivedAtMs: number;
}

export function handleTextOf(receipt: string, receivedAtMs: number): string {
  return `${receipt}.at-${Math.floor(receivedAtMs).toString(36)}`;
}

/** Checks only the form. The broker checks the receipt. */
export function handleIn(given: string | undefined): Handle {
  const text = required("ReceiptHandle", given);
  const [, receipt, time = ""] = HANDLE.exec(text) ?? [];
  if (receipt === undefined) {
    const message = `The input receipt handle "${shown(text)}" is not a valid receipt handle.`;
    throw new SqsError("ReceiptHandleIsInvalid", message);
  }
  return { text, receipt, receivedAtMs: Number.parseInt(time, 36) };
}

export function foreignHandle({ text }: Handle): SqsError {
  return new SqsError("ReceiptHandleIsInvalid", `The receipt handle "${text}" is not valid for this queue.`);
}
