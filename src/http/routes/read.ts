import * as v from "valibot";
import { PLAIN_FIELDS } from "../../api/message-fields.ts";
import type { Page, ReadOptions } from "../../api/types.ts";
import { readRaw } from "../../broker/capabilities.ts";
import type { RawPage } from "../../broker/reading/raw-page.ts";
import { FRAME_TYPE } from "../../client/frame.ts";
import { RECORDS_TYPE } from "../../client/records.ts";
import { PageAnswer } from "../answer.ts";
import { binaryPage } from "../binary-page.ts";
import { accepts } from "../frames.ts";
import { recordsAnswer, sizeOf } from "../records.ts";
import { route } from "../route.ts";
import { digits, fieldEntries, IN_JSON, textMap, whole } from "../schemas.ts";

export const message = v.object({
  id: v.string(),
  topic: v.string(),
  queue: whole,
  offset: v.optional(whole),
  storedAt: whole,
  dueAt: v.optional(whole),
  keys: v.pipe(v.array(v.string()), v.readonly()),
  ...fieldEntries(PLAIN_FIELDS, IN_JSON),
  properties: textMap,
  body: v.optional(v.string()),
  bodyBase64: v.optional(v.string()),
});

export const READ_ROUTES = [
  route("read", {
    summary: "Read one queue from an offset or a time",
    query: v.strictObject({
      offset: v.optional(digits),
      since: v.optional(v.string()),
      limit: v.optional(digits),
      tag: v.optional(v.string()),
      wait: v.optional(v.string()),
      whileTotal: v.optional(digits),
    }),
    response: v.object({
      messages: v.array(message),
      nextOffset: whole,
      minOffset: whole,
      maxOffset: whole,
    }),
    alsoGives: [FRAME_TYPE, RECORDS_TYPE],
    problems: [410],
    async handle({ mq, params: { topic, queue }, query, request, runLong }) {
      const wantsRecords = accepts(request, RECORDS_TYPE);
      const read = (options: ReadOptions): Promise<Page | RawPage> =>
        wantsRecords ? readRaw(mq, topic, options) : mq.read(topic, options);
      const readNow = (): Promise<Page | RawPage> => read({ ...query, queue, wait: undefined });
      const poll = (signal: AbortSignal): Promise<Page | RawPage> =>
        read({ ...query, queue, signal }).catch((error: unknown) => {
          // A poll that was cut short answers as if its time had run out.
          if (signal.aborted && error === signal.reason) return readNow();
          throw error;
        });
      const page = await (query.wait === undefined ? readNow() : runLong(poll));
      if ("records" in page) {
        const { records, ...offsets } = page;
        return new PageAnswer<never>(sizeOf(records), () => recordsAnswer(records, offsets));
      }
      const { messages, ...offsets } = page;
      return new PageAnswer(
        messages,
        () =>
          binaryPage(request, topic, messages, () => offsets) ?? {
            messages: messages.map((read) => read.toJSON()),
            ...offsets,
          },
      );
    },
  }),
];
