/** A shard's log for a backup. Only its leader knows how much of it is acknowledged, so others ask the leader. */
import type { Broker } from "../../broker/broker.ts";
import { Transport } from "../../client/transport.ts";
import type { ClusterBroker } from "../../cluster/cluster-broker.ts";
import { noSuchShard } from "../../cluster/refusals.ts";
import { remoteLog } from "../../cluster/remote-log.ts";
import { shardPath } from "../../cluster/replication/protocol.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { LogSource } from "../../store/backup/source.ts";

export function withShardLog<T>(
  { member: { membership }, router }: ClusterBroker,
  asked: number | undefined,
  use: (log: LogSource) => Promise<T>,
): Promise<T> {
  const { shards } = membership.view.config;
  if (asked === undefined && shards > 1) {
    throw new BrokerError("invalid_request", {
      problem: `This cluster has ${shards} shards, and a backup holds one`,
      remedy: `back up each in turn, with --shard (or ?shard=) from 0 to ${shards - 1}`,
    });
  }
  const shard = asked ?? 0;
  if (shard >= shards) throw noSuchShard(shard, shards);
  return router.onShard(shard, (leader) => {
    if ("withLog" in leader) return (leader as Broker).withLog(use);
    const url = router.leaderUrl(shard) + shardPath(shard);
    return use(remoteLog(Transport.toPeer(url, { token: membership.identity.secret })));
  });
}
