import type { Sent } from "./types.ts";

/** On the global object, because a broker that outlives a hot reload marks with an older copy of this module. */
const REPEATS = Symbol.for("keelmq.repeats");
const shared = globalThis as { [REPEATS]?: WeakSet<Sent> };
shared[REPEATS] ??= new WeakSet();
const repeats = shared[REPEATS];

/** Whether a send stored nothing, because its idempotency key had been used. The answer itself is the first one. */
export function isRepeat(sent: Sent): boolean {
  return repeats.has(sent);
}

export function markRepeat(sent: Sent): Sent {
  repeats.add(sent);
  return sent;
}
