import * as v from "valibot";
import { Answer, PageAnswer } from "../answer.ts";
import { route } from "../route.ts";
import { digits } from "../schemas.ts";
import { message } from "./read.ts";

const HEADER_SAFE = /^[!-~][ -~]{0,254}$/;

export const LOOKUP_ROUTES = [
  route("find", {
    summary: "Search all of a topic's queues, by key, by order key and by time",
    query: v.strictObject({
      key: v.optional(v.string()),
      orderKey: v.optional(v.string()),
      order: v.optional(v.picklist(["oldest", "newest"])),
      since: v.optional(v.string()),
      until: v.optional(v.string()),
      limit: v.optional(digits),
      cursor: v.optional(v.string()),
    }),
    response: v.object({ messages: v.array(message), cursor: v.optional(v.string()) }),
    async handle({ mq, params, query }) {
      const found = await mq.find(params.topic, query);
      return new PageAnswer(found.messages, () => ({
        ...found,
        messages: found.messages.map((each) => each.toJSON()),
      }));
    },
  }),
  route("get", {
    summary: "Show a message",
    response: message,
    handle: async ({ mq, params }) => (await mq.get(params.id)).toJSON(),
  }),
  route("messageBody", {
    summary: "Download a message's body",
    produces: "*/*",
    response: v.instance(Uint8Array),
    async handle({ mq, params }) {
      const { body, contentType = "" } = await mq.get(params.id);
      // Anyone who can send chooses these bytes, so a browser must never run them on the broker's origin.
      const headers = {
        "content-type": HEADER_SAFE.test(contentType) ? contentType : "application/octet-stream",
        "content-disposition": "attachment",
        "content-security-policy": "sandbox; default-src 'none'",
        "x-content-type-options": "nosniff",
      };
      return new Answer(body, headers);
    },
  }),
];
