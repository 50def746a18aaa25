/** The protocols that a broker can speak beside HTTP. `open`, `serve` and the manual's settings all read this list. */

import type { WebExposure } from "../access/listening.ts";
import type { Reloadable } from "../access/reload.ts";
import type { ShardMap } from "../broker/shard-map.ts";
import { ROCKETMQ_SETTINGS, type RocketmqOptions, wantsRocketmq } from "../rocketmq/protocol/settings.ts";
import { systemClock } from "../runtime/clock.ts";
import type { Parsed, SettingTable } from "../runtime/settings.ts";
import { SQS_SETTINGS, type SqsOptions, wantsSqs } from "../sqs/settings.ts";
import type { RequestCounts } from "../transport/request-counts.ts";

/** Disposing lets the requests under way finish, and leaves the broker open. */
export interface ProtocolServer extends AsyncDisposable {
  /** Where it listens, as `host:port`. */
  readonly addresses: readonly string[];
  /** Its files of credentials. */
  readonly reloadable: readonly Reloadable[];
  /** If it has them, the metrics show them under the protocol's name. */
  readonly counts?: RequestCounts;
}

/** Not the cluster's own `Member`: the package's types reach this file, and that one's need Node's. */
interface Member {
  readonly options: { readonly url: string };
  readonly membership: { noteRocketmq(address: string): void };
}

/** `member` is given in a cluster. */
type StartServer = (shards: ShardMap, member: Member | undefined) => Promise<ProtocolServer>;

interface Protocol<Table extends SettingTable> {
  /** Whom it serves, as in "keelmq answers ... on port 9876". */
  readonly clients: string;
  readonly settings: Table;
  /**
   * Checks the settings before a store is made or recovered. It gives undefined if they do not ask for this
   * protocol, whose code is then never loaded.
   */
  prepare(settings: Parsed<Table> & WebExposure): Promise<StartServer | undefined>;
}

/** By the name under which `open` gives each one's addresses. */
export const PROTOCOLS = {
  rocketmq: {
    clients: "RocketMQ's clients",
    settings: ROCKETMQ_SETTINGS,
    async prepare(settings) {
      if (!wantsRocketmq(settings)) return undefined;
      const start = (await import("../rocketmq/protocol/server.ts")).prepareRocketmqServer(settings);
      return async (shards, member) => {
        const server = await start(shards);
        member?.membership.noteRocketmq(server.addressFor(new URL(member.options.url).hostname));
        return server;
      };
    },
  } satisfies Protocol<typeof ROCKETMQ_SETTINGS>,
  sqs: {
    clients: "SQS's clients",
    settings: SQS_SETTINGS,
    async prepare(settings) {
      if (!wantsSqs(settings)) return undefined;
      const start = (await import("../sqs/server.ts")).prepareSqsServer(settings);
      // A lone broker may be a test's, with a clock of its own.
      return (shards, member) => start(shards.mq, (!member && shards.led(0)?.store.clock) || systemClock);
    },
  } satisfies Protocol<typeof SQS_SETTINGS>,
};

/** The documented form of every protocol's settings, as `open` takes them. */
export type ProtocolOptions = RocketmqOptions & SqsOptions;

export type ProtocolName = keyof typeof PROTOCOLS;

/** Where each protocol is answered, as `host:port`. */
export type ProtocolAddresses = { readonly [Name in ProtocolName]: readonly string[] };

type Intersection<Union> = (Union extends unknown ? (each: Union) => void : never) extends (
  all: infer All,
) => void
  ? All
  : never;

export const PROTOCOL_SETTINGS: Intersection<(typeof PROTOCOLS)[ProtocolName]["settings"]> = Object.assign(
  {},
  ...Object.values(PROTOCOLS).map(({ settings }) => settings),
);
