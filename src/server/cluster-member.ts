/** Starts one broker of a cluster: its HTTP server first, since the others must reach it as soon as it registers. */

import type { BrokerSettings } from "../broker/settings.ts";
import { LEADER_HEADER, topicInPath } from "../client/servers.ts";
import { type ClusterBroker, clusterBroker } from "../cluster/cluster-broker.ts";
import { Member } from "../cluster/member.ts";
import { PEER_PATH } from "../cluster/replication/protocol.ts";
import type { MemberSettings } from "../cluster/settings.ts";
import { peerApp } from "../http/cluster/peers.ts";
import { type HttpServer, prepareListener } from "../http/server.ts";
import type { HttpSettings } from "../http/settings.ts";
import { systemClock } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { pathsOf } from "../store/directory.ts";
import type { Fetch } from "../transport/listen.ts";
import { openBroker } from "./open-broker.ts";

/** A stop may take 10 s. This much is left for requests after the slowest hand-over of shards. */
const DRAIN_MS = 3000;

export interface ServedCluster extends ClusterBroker, Pick<HttpServer, "url" | "reloadable" | "counts"> {}

export async function serveCluster(
  directory: string,
  settings: BrokerSettings & HttpSettings & MemberSettings,
  signal?: AbortSignal,
): Promise<ServedCluster> {
  const { root } = pathsOf(directory);
  if (settings.advertise === undefined && /^(0\.0\.0\.0|::)$/.test(settings.host)) {
    throw new BrokerError("invalid_setting", {
      problem: `--host ${settings.host} does not tell other brokers where to find this one`,
      remedy: "add --advertise, as in http://10.0.0.5:7480",
    });
  }
  const { audit, appOf, listen, refuseAll } = prepareListener(settings);
  await using parts = new AsyncDisposableStack();
  let answer: Fetch = refuseAll(notJoined);
  const server = parts.use(listen((request, env) => answer(request, env), DRAIN_MS));
  const url = settings.advertise ?? new URL(server.url).origin;
  const member = parts.use(
    await Member.join({ signal, directory: root, url, settings, clock: systemClock, openBroker }),
  );
  const mq: ClusterBroker = clusterBroker(member, async () => {
    await using _ = member;
    await member.handOver();
    await server[Symbol.asyncDispose]();
    await mq.router.close();
  });
  parts.move();
  const [forUsers, forPeers] = [appOf(mq), peerApp(member, audit)];
  answer = async (request, env) => {
    const path = request.url.slice(request.url.indexOf("/", "https://".length));
    if (path.startsWith(`${PEER_PATH}/`)) return forPeers.fetch(request, env);
    const response = await forUsers.fetch(request, env);
    const leader = response.ok && mq.router.leaderUrl(mq.router.placements.known(topicInPath(path) ?? ""));
    if (leader) response.headers.set(LEADER_HEADER, leader);
    return response;
  };
  return Object.assign(mq, { url: server.url, reloadable: server.reloadable, counts: server.counts });
}

function notJoined(): BrokerError {
  return new BrokerError("no_zookeeper", {
    problem: "This broker has yet to join its cluster",
    remedy: "try again shortly, or try another broker",
  });
}
