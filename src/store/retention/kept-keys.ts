import { hasCode } from "../../runtime/errors.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import { NO_OFFSETS, OffsetRanges } from "../queues/offset-ranges.ts";
import type { Reader } from "../reading/reader.ts";
import { visibleOffsets } from "../reading/sizes.ts";
import type { ArchiveKeeper } from "./keeper.ts";

/**
 * The offsets of a slice that stay for their idempotency keys. They run to its end, with a key or without, so a
 * batch stays whole, and a superseded record never outlives the deletion that hides it.
 */
export async function offsetsKeptForKeys(
  reader: Reader,
  keeper: ArchiveKeeper,
  { queue, from, to }: { readonly queue: ConsumeQueue; readonly from: number; readonly to: number },
): Promise<OffsetRanges> {
  const kept = keeper.keptKeysOf(queue.topic);
  if (!kept) return NO_OFFSETS;
  const { compaction, erased } = queue.visibility;
  if (!compaction && visibleOffsets(queue, to).within(from, to).size === to - from) return NO_OFFSETS;
  const logOffset = Math.max(kept.fromLogOffset, reader.logOffsetSince(kept.sinceMs));
  let [low, high] = [Math.max(from, await reader.offsetFrom(queue, logOffset)), to];
  try {
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      const record = await reader.firstStored(queue, middle, high);
      if (record && record.storedAt <= kept.sinceMs) low = record.queueOffset + 1;
      else high = middle;
    }
  } catch (error) {
    // A hidden record that is damaged must not hold the cleaner up. It goes, and its neighbours' keys with it.
    if (!hasCode(error, "store_damaged")) throw error;
    return NO_OFFSETS;
  }
  return low < to ? OffsetRanges.between(low, to).minus(erased) : NO_OFFSETS;
}
