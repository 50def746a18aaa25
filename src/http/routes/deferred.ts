import * as v from "valibot";
import { type Route, route } from "../route.ts";
import { whole } from "../schemas.ts";
import { idParams } from "./lookup.ts";
import { sent } from "./send.ts";

const transaction = v.object({
  id: v.string(),
  topic: v.string(),
  preparedAt: whole,
  expiresAt: whole,
});

/** Delayed and prepared messages. */
export const DEFERRED_ROUTES: readonly Route[] = [
  route({
    method: "DELETE",
    path: "/v1/messages/{id}",
    summary: "Cancel a delayed message",
    right: "send",
    params: idParams,
    status: 200,
    response: v.object({}),
    handle: ({ mq, params }) => mq.cancel(params.id).then(() => ({})),
  }),
  route({
    method: "GET",
    path: "/v1/transactions",
    summary: "List the prepared messages that are still open",
    right: "send",
    status: 200,
    response: v.object({ transactions: v.array(transaction) }),
    handle: async ({ mq }) => ({ transactions: await mq.transactions() }),
  }),
  route({
    method: "POST",
    path: "/v1/transactions/{id}/commit",
    summary: "Put a prepared message into its queue",
    right: "send",
    params: idParams,
    status: 200,
    response: sent,
    handle: ({ mq, params }) => mq.commit(params.id),
  }),
  route({
    method: "POST",
    path: "/v1/transactions/{id}/rollback",
    summary: "Drop a prepared message",
    right: "send",
    params: idParams,
    status: 200,
    response: v.object({}),
    handle: ({ mq, params }) => mq.rollback(params.id).then(() => ({})),
  }),
];
