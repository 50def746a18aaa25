import type { BrokerState } from "../../broker/state.ts";
import { attachmentTerm } from "../../store/lookup/terms.ts";
import type { MessageStore } from "../../store/message-store.ts";

/** RocketMQ's broker serves a record as it is stored, with its attachment at the end of its body. */
export async function attachmentWarnings(
  { finder }: MessageStore,
  { topics }: BrokerState,
): Promise<string[]> {
  const warnings: string[] = [];
  for (const { name, madeAtOffset } of topics) {
    for await (const record of finder.byTerm(attachmentTerm(name), {
      from: madeAtOffset,
      includesHidden: true,
    })) {
      if (record.attachmentBytes === undefined) continue;
      warnings.push(`RocketMQ will deliver the attachments of ${name} as the end of their messages' bodies`);
      break;
    }
  }
  return warnings;
}
