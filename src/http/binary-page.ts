import type { Delivery, Message } from "../api/types.ts";
import { travellingRecordsOf } from "../broker/reading/raw-page.ts";
import { RECORDS_TYPE } from "../client/records.ts";
import type { Answer } from "./answer.ts";
import { accepts, pageFrame, wantsFrame } from "./frames.ts";
import { recordsAnswer } from "./records.ts";

/** Records if the caller takes them and they can go, and else a frame. Undefined if it takes neither. */
export function binaryPage(
  request: Request,
  topic: string,
  messages: readonly (Message & Partial<Pick<Delivery, "lastError">>)[],
  headOf: () => object,
): Answer | undefined {
  const wantsRecords = accepts(request, RECORDS_TYPE);
  if (!wantsRecords && !wantsFrame(request)) return undefined;
  const records = wantsRecords && travellingRecordsOf(topic, messages);
  if (!records) return pageFrame(topic, messages, headOf());
  // A frame has these among its fields. A record has no place for them.
  const hasErrors = messages.some((each) => each.lastError !== undefined);
  const lastError = hasErrors ? messages.map((each) => each.lastError ?? null) : undefined;
  return recordsAnswer(records, { ...headOf(), lastError });
}
