import type { BatchMessage } from "../src/client/index.ts";

export const BACKLOG = { topic: "backlog", group: "workers", body: "x".repeat(128) } as const;

/** The message at an offset of the backlog. */
export function backlogMessage(offset: number): BatchMessage {
  return { body: BACKLOG.body, idempotencyKey: `key-${offset}` };
}
