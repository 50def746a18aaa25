/** Wires a broker, alone or of a cluster, to the servers that its settings ask for. */
import { reloadAll } from "../access/reload.ts";
import type { Keelmq } from "../api/types.ts";
import type { Broker, BrokerOpener } from "../broker/broker.ts";
import type { BrokerSettings } from "../broker/settings.ts";
import { loneShard, type ShardMap } from "../broker/shard-map.ts";
import type { Member } from "../cluster/member.ts";
import { type MemberSettings, wantsCluster } from "../cluster/settings.ts";
import { type HttpServer, prepareServer } from "../http/server.ts";
import type { HttpSettings } from "../http/settings.ts";
import type { Parsed } from "../runtime/settings.ts";
import { openBroker } from "./open-broker.ts";
import {
  type PROTOCOL_SETTINGS,
  PROTOCOLS,
  type ProtocolAddresses,
  type ProtocolServer,
} from "./protocols.ts";

type Settings = BrokerSettings & HttpSettings & MemberSettings & Parsed<typeof PROTOCOL_SETTINGS>;

export interface Serving {
  /** Closing it stops the servers too. */
  readonly mq: Keelmq & Pick<Broker, "isOpen" | "closed">;
  readonly url: string;
  readonly addresses: ProtocolAddresses;
  /** Dispose of these before `mq`, and the requests under way are served to their end. */
  readonly servers: AsyncDisposable;
  /** Reads the tokens, the access keys and the certificate again. */
  reloadAccess(): Promise<void>;
}

/** A mistake in the settings is reported before a store is made or recovered. `signal` ends a wait for ZooKeeper. */
export async function startServing(
  directory: string,
  settings: Settings,
  signal?: AbortSignal,
  openAlone: BrokerOpener = openBroker,
): Promise<Serving> {
  const prepared = await Promise.all(
    Object.entries(PROTOCOLS).map(async ([name, { prepare }]) => ({ name, start: await prepare(settings) })),
  );
  await using unlessStarted = new AsyncDisposableStack();
  const servers = new AsyncDisposableStack();
  const startProtocols = async (
    mq: Serving["mq"],
    http: Pick<HttpServer, "url" | "reloadable" | "counts">,
    shards: ShardMap,
    member?: Member,
  ): Promise<Serving> => {
    const addresses: Record<string, readonly string[]> = {};
    const reloadable = [...http.reloadable];
    for (const { name, start } of prepared) {
      const server: ProtocolServer | undefined = servers.use(await start?.(shards, member));
      addresses[name] = server?.addresses ?? [];
      reloadable.push(...(server?.reloadable ?? []));
      if (server?.counts) http.counts.otherProtocols.set(name, server.counts);
    }
    unlessStarted.move();
    const reloadAccess = (): Promise<void> => reloadAll(reloadable);
    return { mq, url: http.url, addresses: addresses as ProtocolAddresses, servers, reloadAccess };
  };

  if (wantsCluster(settings)) {
    const { serveCluster } = await import("./cluster-member.ts");
    const mq = unlessStarted.use(await serveCluster(directory, settings, signal));
    mq.own(servers);
    return await startProtocols(mq, mq, mq.shardMap, mq.member);
  }
  const startServer = prepareServer(settings);
  const broker = unlessStarted.use(await openAlone(directory, settings));
  const http = broker.own(servers).use(startServer(broker));
  return await startProtocols(broker, http, loneShard(broker));
}
