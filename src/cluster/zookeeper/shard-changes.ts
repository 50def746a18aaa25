import type { Operation } from "./connection.ts";
import { NODES, type Read, type Reassignment, type ShardState } from "./nodes.ts";
import type { Session } from "./session.ts";
import type { View } from "./view.ts";

/** Begins or replaces a shard's move. It holds only if nobody has changed that since the view was read. */
export function moveOperation({ reassignments }: View, shard: number, move: Reassignment): Operation {
  const [path, data] = [NODES.reassignments.at(shard), NODES.reassignments.encode(move)];
  const revision = reassignments.get(shard)?.revision;
  return revision === undefined ? { create: path, data } : { set: path, data, revision };
}

/**
 * How a leader or a follower changes an in-sync set. It holds only if nobody has changed the shard since `from`
 * was read, and leaves the controller a notice with the reason. `others` are committed with it.
 */
export function changeInSync(
  session: Session,
  shard: number,
  from: Read<ShardState>,
  change: Pick<ShardState, "inSync"> & Partial<ShardState>,
  reason: string,
  ...others: Operation[]
): Promise<boolean> {
  const overruled = from.overruled?.filter((broker) => !change.inSync.includes(broker));
  const set = {
    set: NODES.shards.at(shard),
    data: NODES.shards.encode({ ...from, overruled, ...change }),
    revision: from.revision,
  };
  if (change.inSync.join() === from.inSync.join()) return session.commit(set, ...others);
  const text = `Shard ${shard} has in sync [${change.inSync}]: ${reason}`;
  const { inSyncChanges } = NODES;
  return session.commit(set, ...others, {
    create: inSyncChanges.at("isr_change_"),
    data: inSyncChanges.encode({ text }),
    mode: "sequential",
  });
}
