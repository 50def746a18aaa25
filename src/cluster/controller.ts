/** One round of the controller: it stands for election and, if elected, writes down what `decide` and `planMoves` say. */
import { MOVE_REASONS } from "../api/move-reasons.ts";
import { logger } from "../runtime/logging.ts";
import { decide, hasMovedTo } from "./decisions.ts";
import { planMoves } from "./moves.ts";
import type { Standing } from "./observations.ts";
import type { Operation } from "./zookeeper/connection.ts";
import { NODES } from "./zookeeper/nodes.ts";
import type { Session } from "./zookeeper/session.ts";
import { moveOperation } from "./zookeeper/shard-changes.ts";
import { type View, watchChildren } from "./zookeeper/view.ts";

const log = logger("cluster", "controller");

/** A write fails only if the state has changed. That change starts another round, so nothing is retried here. */
export async function control(session: Session, view: View, self: number, standing: Standing): Promise<void> {
  const { controller } = view;
  if (!controller) return standForElection(session, self);
  if (!controller.isOurs) return;
  const fenced = (operation: Operation): Promise<boolean> =>
    session.commit({ check: NODES.controllerEpoch.path, revision: controller.epoch }, operation);

  const changes = decide(view, standing.isFirstSteady);
  const written = await Promise.all(
    Array.from(changes, async ([shard, state]) => {
      const [path, data] = [NODES.shards.at(shard), NODES.shards.encode(state)];
      const revision = view.shards.get(shard)?.revision;
      if (!(await fenced(revision === undefined ? { create: path, data } : { set: path, data, revision })))
        return false;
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
    const isDone = state && hasMovedTo(state, replicas) && !changes.has(shard);
    if (isDone) await fenced({ remove: NODES.reassignments.at(shard), revision });
  }
  for (const [shard, move] of planMoves(view, standing)) {
    if (await fenced(moveOperation(view, shard, move)))
      log.info("Shard {shard} moves to the brokers [{replicas}], {why}", {
        shard,
        replicas: move.replicas.join(),
        why: MOVE_REASONS[move.reason],
      });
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
