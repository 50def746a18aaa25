/** One round of the controller: it stands for election and, if elected, writes down what `decide` says. */
import { logger } from "../runtime/logging.ts";
import { decide, hasMovedTo } from "./decisions.ts";
import type { Operation } from "./zookeeper/connection.ts";
import { NODES } from "./zookeeper/nodes.ts";
import type { Session } from "./zookeeper/session.ts";
import { type View, watchChildren } from "./zookeeper/view.ts";

const log = logger("cluster", "controller");

/** A write fails only if the state has changed. That change starts another round, so nothing is retried here. */
export async function control(session: Session, view: View, self: number): Promise<void> {
  const { controller } = view;
  if (!controller) return standForElection(session, self);
  if (!controller.isOurs) return;
  const fenced = (operation: Operation): Promise<boolean> =>
    session.commit({ check: NODES.controllerEpoch.path, revision: controller.epoch }, operation);

  const written = await Promise.all(
    Array.from(decide(view), async ([shard, state]) => {
      const [path, data] = [NODES.shards.at(shard), NODES.shards.encode(state)];
      const revision = view.shards.get(shard)?.revision;
      if (!(await fenced(revision ? { set: path, data, revision } : { create: path, data }))) return false;
      log.info(
        "Shard {shard} has leader {leader} in epoch {epoch}, replicas [{replicas}], in sync [{inSync}]",
        {
          ...state,
          shard,
          leader: state.leader ?? "none",
          replicas: state.replicas.join(),
          inSync: state.inSync.join(),
        },
      );
      return true;
    }),
  );
  if (view.wantsPreferred && written.every(Boolean)) await fenced({ remove: NODES.preferredElection.path });
  for (const [shard, { replicas, revision }] of view.reassignments) {
    const state = view.shards.get(shard);
    const isDone = state && hasMovedTo(state, replicas) && written.length === 0;
    if (isDone) await fenced({ remove: NODES.reassignments.at(shard), revision });
  }
  for (const kind of [NODES.inSyncChanges, NODES.configChanges]) {
    const notices = await watchChildren(session, kind, String);
    await Promise.all(
      Array.from(notices, async ([name, { text }]) => {
        if (await fenced({ remove: kind.at(name) })) log.info("{text}", { text });
      }),
    );
  }
}

/** Whether it won shows in the next view, so an answer that is lost does no harm. */
async function standForElection(session: Session, broker: number): Promise<void> {
  const { controller, controllerEpoch } = NODES;
  const last = await session.read(controllerEpoch.path);
  if (!last) return;
  const epoch = last.revision + 1;
  const won = await session.commit(
    { set: controllerEpoch.path, data: controllerEpoch.encode({ epoch }), revision: last.revision },
    { create: controller.path, data: controller.encode({ broker, epoch }), mode: "ephemeral" },
  );
  if (won) log.info("Broker {broker} is the controller, in epoch {epoch}", { broker, epoch });
}
