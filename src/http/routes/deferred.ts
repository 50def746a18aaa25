import * as v from "valibot";
import { plainRoute } from "../route.ts";
import { whole } from "../schemas.ts";
import { sent } from "./send.ts";

const transaction = v.object({
  id: v.string(),
  topic: v.string(),
  preparedAt: whole,
  expiresAt: whole,
});

/** Delayed and prepared messages. */
export const DEFERRED_ROUTES = [
  plainRoute("cancel", { summary: "Cancel a delayed message", response: v.object({}) }),
  plainRoute("transactions", {
    summary: "List the prepared messages that are still open",
    response: v.object({ transactions: v.array(transaction) }),
  }),
  plainRoute("commit", { summary: "Put a prepared message into its queue", response: sent }),
  plainRoute("rollback", { summary: "Drop a prepared message", response: v.object({}) }),
];
