import * as v from "valibot";
import { PLAIN_FIELDS } from "../../api/message-fields.ts";
import type { Page } from "../../api/types.ts";
import { PageAnswer } from "../answer.ts";
import { pageFrame, wantsFrame } from "../frames.ts";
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
    givesFrame: true,
    problems: [410],
    async handle({ mq, params: { topic, queue }, query, request, runLong }) {
      const readNow = (): Promise<Page> => mq.read(topic, { ...query, queue, wait: undefined });
      const poll = (signal: AbortSignal): Promise<Page> =>
        mq.read(topic, { ...query, queue, signal }).catch((error: unknown) => {
          // A poll that was cut short answers as if its time had run out.
          if (signal.aborted && error === signal.reason) return readNow();
          throw error;
        });
      const { messages, ...offsets } = await (query.wait === undefined ? readNow() : runLong(poll));
      return new PageAnswer(messages, () =>
        wantsFrame(request)
          ? pageFrame(topic, messages, offsets)
          : { messages: messages.map((read) => read.toJSON()), ...offsets },
      );
    },
  }),
];
