import type { MoveReason } from "./cluster-types.ts";

/** Each follows "The shard moves". */
export const MOVE_REASONS: Readonly<Record<MoveReason, string>> = {
  heal: "to replace a lost copy",
  drain: "to drain a broker",
  zones: "to spread over more zones",
  balance: "to even out the brokers",
};
