import * as v from "valibot";
import { PageAnswer } from "../answer.ts";
import { plainRoute, route } from "../route.ts";
import { digits, whole } from "../schemas.ts";
import { message } from "./read.ts";
import { sent } from "./send.ts";

const transaction = v.object({
  id: v.string(),
  topic: v.string(),
  preparedAt: whole,
  expiresAt: whole,
});

/** Delayed and prepared messages. */
export const DEFERRED_ROUTES = [
  route("delayed", {
    summary: "List a topic's delayed messages, soonest first",
    query: v.strictObject({ limit: v.optional(digits), cursor: v.optional(v.string()) }),
    response: v.object({ messages: v.array(message), cursor: v.optional(v.string()) }),
    async handle({ mq, params, query }) {
      const page = await mq.delayed(params.topic, query);
      return new PageAnswer(page.messages, () => ({
        ...page,
        messages: page.messages.map((each) => each.toJSON()),
      }));
    },
  }),
  plainRoute("cancel", { summary: "Cancel a delayed message", response: v.object({}) }),
  plainRoute("transactions", {
    summary: "List the prepared messages that are still open",
    response: v.object({ transactions: v.array(transaction) }),
  }),
  plainRoute("commit", { summary: "Put a prepared message into its queue", response: sent }),
  plainRoute("rollback", { summary: "Drop a prepared message", response: v.object({}) }),
];
