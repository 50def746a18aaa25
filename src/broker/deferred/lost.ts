/** A store can name a timer or a transaction whose record an earlier release deleted. These write such losses off. */
import { logger } from "../../runtime/logging.ts";
import type { Journal } from "../journal.ts";

const log = logger("broker", "recovery");

export function writeOffTransactions(journal: Journal): Promise<void> {
  const { open } = journal.state.transactions;
  const isLost = (id: string): boolean => (open.get(id)?.logOffset ?? Infinity) < journal.store.log.start;
  return journal.writeEach(
    [...open.values()].filter(({ id }) => isLost(id)),
    async ({ id, topic }) =>
      () => {
        if (!isLost(id)) return;
        journal.append([journal.ending({ type: "transaction-ended", id }, id, "rolled back")]);
        log.error(
          "Lost the prepared message {id} of {topic}: its segment was deleted while it was open. It counts as rolled back; send it again",
          { id, topic },
        );
      },
  );
}

/** `lost` is what the state counted and the log below `floor` no longer has. */
export async function writeOffTimers(
  journal: Journal,
  lost: { readonly count: number; readonly bytes: number },
  floor: number,
): Promise<void> {
  await journal.write(() => journal.record({ type: "timers-dropped", ...lost, floor }));
  if (lost.count === 0) return;
  log.error(
    `Lost {count} delayed ${lost.count === 1 ? "message" : "messages"}: the log below offset {floor} was deleted before they fell due. Send them again`,
    { count: lost.count, floor },
  );
}
