import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import type { Accounts } from "../../access/accounts.ts";
import { readAclFile } from "../../access/acl-file.ts";
import { Audit } from "../../access/audit.ts";
import { cannotListen, type Exposure, LOOPBACK } from "../../access/listening.ts";
import type { Reloadable } from "../../access/reload.ts";
import type { ShardMap } from "../../broker/shard-map.ts";
import { type Clock, systemClock } from "../../runtime/clock.ts";
import { BrokerError, messageOf, quote } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { Scheduler } from "../../runtime/scheduler.ts";
import { bracketed, brokerPortOf, ownAddressOf, VIP_DISTANCE } from "./addresses.ts";
import { Connection } from "./connection.ts";
import { dispatcher } from "./dispatch.ts";
import { Gate } from "./gate.ts";
import { resetConsumers } from "./handlers/groups.ts";
import { Members, SILENCE_MS } from "./members.ts";
import { ADDRESS, type RocketmqSettings } from "./settings.ts";
import { Shards } from "./shards.ts";
import { SAMPLE_PERIOD_MS, Traffic } from "./traffic.ts";

const log = logger("remoting");

const DRAIN_MS = 1000;
const SWEEP_PERIOD_MS = 1000;

type Settings = RocketmqSettings & Exposure;

/** Disposing ends waiting pulls at once, lets other requests finish, and saves offsets. It leaves the brokers open. */
export interface RocketmqServer extends AsyncDisposable {
  /** Where it listens, as `host:port`, in the order of the settings. */
  readonly addresses: readonly string[];
  /** The ACL file, if there is one. */
  readonly reloadable: readonly Reloadable[];
  /** The port that routes name, unless another is advertised. */
  readonly brokerPort: number;
  /** What routes name for this broker, if it is reached at `host` and no other is advertised. */
  addressFor(host: string): string;
}

/** Like `prepareServer`, it takes two steps so that a mistake is reported before a store is made or recovered. */
export function prepareRocketmqServer(
  settings: Settings,
): (map: ShardMap, clock?: Clock) => Promise<RocketmqServer> {
  const { host, insecure, rocketmqAcl } = settings;
  const hasTokens = (settings.token ?? settings.tokenFile) !== undefined;
  const mustProtect = !insecure && (hasTokens || !LOOPBACK.test(host));
  const read = rocketmqAcl === undefined ? undefined : (): Accounts => readAclFile(rocketmqAcl, mustProtect);
  const gate = new Gate(read?.());
  if (!read && mustProtect) {
    throw new BrokerError("invalid_setting", {
      problem: hasTokens
        ? "RocketMQ's clients show no token, so anyone who reaches --rocketmq-port could read and send"
        : `--host ${quote(host)} is not loopback, so anyone who reaches --rocketmq-port could read and send`,
      remedy: "add --rocketmq-acl, or --insecure if the network is trusted",
    });
  }
  return (map, clock = systemClock) => start(settings, gate, read, map, clock);
}

async function start(
  settings: Settings,
  gate: Gate,
  readAccounts: (() => Accounts) | undefined,
  map: ShardMap,
  clock: Clock,
): Promise<RocketmqServer> {
  const { host, rocketmqPort = [], rocketmqAdvertise, delayLevels } = settings;
  await using parts = new AsyncDisposableStack();
  const members = new Members(clock);
  const shards: Shards = parts.use(
    new Shards(map, settings, {
      delayLevelsMs: delayLevels,
      producers: members,
      onSeek: (name) => resetConsumers({ shards, members }, name),
    }),
  );
  const traffic = new Traffic(clock, () => shards.allLed().map(({ adapter }) => adapter.totals));
  const answer = dispatcher({ shards, members, traffic, clock }, gate, parts.use(new Audit(clock)));
  const connections = new Set<Connection>();
  parts.defer(() => drain(connections, clock));

  const ports: number[] = [];
  let brokerPort: number | undefined;
  const accept = (socket: Socket): void => {
    // Until every port is open, a route could name the wrong one.
    if (brokerPort === undefined) return void socket.destroy();
    const connection = new Connection(
      socket,
      ownAddressOf(socket, brokerPort, rocketmqAdvertise),
      answer,
      clock,
    );
    connections.add(connection);
    connection.closed.addEventListener("abort", () => {
      connections.delete(connection);
      members.disconnect(connection);
    });
  };
  const open = async (port: number): Promise<number> => {
    const server = await listen(host, port, accept);
    parts.defer(() => void server.close());
    return (server.address() as AddressInfo).port;
  };
  for (const port of rocketmqPort) ports.push(ports.includes(port) ? port : await open(port));
  const chosen = brokerPortOf(ports, rocketmqAdvertise);
  if (chosen > VIP_DISTANCE && !ports.includes(chosen - VIP_DISTANCE)) {
    await open(chosen - VIP_DISTANCE).catch((error: unknown) =>
      log.warn("Clients cannot use the VIP channel. {reason}", { reason: messageOf(error) }),
    );
  }
  brokerPort = chosen;

  const scheduler = new Scheduler(clock);
  scheduler.start();
  parts.defer(() => scheduler.shutdown());
  const sweep = (): void => {
    for (const connection of connections)
      if (clock.elapsed() - connection.heardAtMs > SILENCE_MS) connection.close();
    members.forgetSilent();
    // A shard's producers are asked about its transactions even if no request has come for it.
    shards.allLed();
  };
  scheduler.schedule("sweep-connections", sweep, { delayMs: 0, periodMs: SWEEP_PERIOD_MS });
  scheduler.schedule("sample-traffic", () => traffic.sample(), { periodMs: SAMPLE_PERIOD_MS });

  const running = parts.move();
  return {
    addresses: ports.map((port) => `${bracketed(host)}:${port}`),
    reloadable: readAccounts
      ? [{ what: "access keys", reload: () => gate.replace(readAccounts(), connections) }]
      : [],
    brokerPort,
    addressFor(reachedAt) {
      const [, name, port = chosen] = ADDRESS.exec(rocketmqAdvertise ?? reachedAt) ?? [];
      return `${name}:${port}`;
    },
    [Symbol.asyncDispose]: () => running.disposeAsync(),
  };
}

async function listen(host: string, port: number, accept: (socket: Socket) => void): Promise<Server> {
  const server = createServer(accept);
  try {
    await once(server.listen({ host, port }), "listening");
  } catch (cause) {
    throw cannotListen({ host, port }, "--rocketmq-port", cause);
  }
  return server.on("error", (error) =>
    log.warn("Could not accept a client: {reason}", { reason: error.message }),
  );
}

async function drain(connections: ReadonlySet<Connection>, clock: Clock): Promise<void> {
  const closing = Array.from(connections, (connection) => once(connection.closed, "abort"));
  const cancel = clock.after(DRAIN_MS, () => {
    for (const connection of connections) connection.close();
  });
  for (const connection of connections) connection.finish();
  await Promise.all(closing);
  cancel();
}
