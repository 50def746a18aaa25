import type { Sent } from "./types.ts";

const repeats = new WeakSet<Sent>();

/** Whether a send stored nothing, because its idempotency key had been used. The answer itself is the first one. */
export function isRepeat(sent: Sent): boolean {
  return repeats.has(sent);
}

export function markRepeat(sent: Sent): Sent {
  repeats.add(sent);
  return sent;
}
