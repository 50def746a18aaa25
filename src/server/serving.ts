/** Wires a broker, alone or of a cluster, to the servers that its settings ask for. */

import type { Keelmq } from "../api/types.ts";
import type { Broker } from "../broker/broker.ts";
import type { BrokerSettings } from "../broker/settings.ts";
import { loneShard } from "../broker/shard-map.ts";
import { type MemberSettings, wantsCluster } from "../cluster/settings.ts";
import { prepareServer } from "../http/server.ts";
import type { HttpSettings } from "../http/settings.ts";
import type { RemotingServer } from "../rocketmq/protocol/server.ts";
import { checkRemotingWanted, type RocketmqSettings } from "../rocketmq/protocol/settings.ts";
import { openBroker } from "./open-broker.ts";

type Settings = BrokerSettings & HttpSettings & MemberSettings & RocketmqSettings;

export interface Serving {
  /** Closing it stops the servers too. */
  readonly mq: Keelmq & Pick<Broker, "isOpen" | "closed">;
  readonly url: string;
  /** Where RocketMQ's clients are answered, as `host:port`. */
  readonly rocketmq: readonly string[];
  /** Dispose of these before `mq`, and the requests under way are served to their end. */
  readonly servers: AsyncDisposable;
}

/** A mistake in the settings is reported before a store is made or recovered. `signal` ends a wait for ZooKeeper. */
export async function startServing(
  directory: string,
  settings: Settings,
  signal?: AbortSignal,
): Promise<Serving> {
  checkRemotingWanted(settings);
  // What is not asked for is not loaded, which keeps a plain start quick.
  const startRemoting = settings.rocketmqPort?.length
    ? (await import("../rocketmq/protocol/server.ts")).prepareRemoting(settings)
    : undefined;
  await using unlessStarted = new AsyncDisposableStack();
  const servers = new AsyncDisposableStack();
  const started = (mq: Serving["mq"], url: string, remoting: RemotingServer | undefined): Serving => {
    unlessStarted.move();
    return { mq, url, rocketmq: remoting?.addresses ?? [], servers };
  };

  if (!wantsCluster(settings)) {
    const startServer = prepareServer(settings);
    const broker = unlessStarted.use(await openBroker(directory, settings));
    const { url } = broker.own(servers).use(startServer(broker));
    return started(broker, url, servers.use(await startRemoting?.(loneShard(broker))));
  }
  const mq = unlessStarted.use(
    await (await import("./cluster-member.ts")).serveCluster(directory, settings, signal),
  );
  const remoting = mq.own(servers).use(await startRemoting?.(mq.shardMap));
  if (remoting)
    mq.member.membership.noteRocketmq(remoting.addressFor(new URL(mq.member.options.url).hostname));
  return started(mq, mq.url, remoting);
}
