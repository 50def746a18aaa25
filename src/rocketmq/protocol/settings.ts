import * as v from "valibot";
import { LIMITS } from "../../api/limits.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { duration, filled, type Parsed, type SettingTable, wholeNumber } from "../../runtime/settings.ts";

const text = v.string("it must be a string");
const name = v.pipe(text, v.regex(/^[\w.-]{1,120}$/, "use 1 to 120 of the characters A-Z a-z 0-9 _ - ."));

export const ADDRESS: RegExp = /^([\w.-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?$/i;

export const ROCKETMQ_SETTINGS = {
  rocketmqPort: {
    schema: v.array(wholeNumber(0, 65535)),
    placeholder: "PORT",
    repeatable: true,
    help: "answer RocketMQ's clients on this port, as name server and as broker; 0 picks a free one",
  },
  rocketmqAdvertise: {
    schema: v.pipe(
      text,
      v.check((address) => {
        const [, host, port = "1"] = ADDRESS.exec(address) ?? [];
        return host !== undefined && Number(port) > 0 && Number(port) <= 65535;
      }, "write it like 10.0.0.5, mq.example.com:10911 or [fd00::5]:10911"),
    ),
    placeholder: "HOST[:PORT]",
    help: "the broker's address in routes, if not the one that a client reached",
  },
  rocketmqAcl: {
    schema: filled,
    placeholder: "FILE",
    help: "RocketMQ's plain_acl.yml, with the accounts that its clients must sign as",
  },
  brokerName: { schema: name, placeholder: "NAME", default: "broker-a", help: "the broker's name in routes" },
  clusterName: {
    schema: name,
    placeholder: "NAME",
    default: "DefaultCluster",
    help: "the cluster's name in routes",
  },
  delayLevels: {
    schema: v.pipe(
      text,
      v.transform((levels): (string | number)[] => levels.match(/[^\s,]+/g) ?? []),
      v.array(v.pipe(duration(1), v.maxValue(LIMITS.delayMs, "a level is over a hundred years"))),
      v.nonEmpty('it is empty; write it like "1s 5s 10s"'),
    ),
    placeholder: "DURATIONS",
    default: "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
    help: "the delay of each of RocketMQ's levels, as its messageDelayLevel gives them",
  },
} as const satisfies SettingTable;

export type RocketmqSettings = Parsed<typeof ROCKETMQ_SETTINGS>;

/** They need `port`, since RocketMQ's clients are served beside HTTP. */
export interface RocketmqOptions {
  /** Answer RocketMQ's clients on these ports, as name server and as broker. */
  readonly rocketmqPort?: number | readonly number[] | undefined;
  /** The broker's `host` or `host:port` in routes, if not the one that a client reached. */
  readonly rocketmqAdvertise?: string | undefined;
  /** RocketMQ's `plain_acl.yml`. */
  readonly rocketmqAcl?: string | undefined;
  /** In routes: `broker-a`. */
  readonly brokerName?: string | undefined;
  /** In routes: `DefaultCluster`. */
  readonly clusterName?: string | undefined;
  /** As RocketMQ's `messageDelayLevel` gives them. */
  readonly delayLevels?: string | undefined;
}

export function wantsRocketmq({ rocketmqPort, rocketmqAcl, rocketmqAdvertise }: RocketmqSettings): boolean {
  if (rocketmqPort?.length) return true;
  if ((rocketmqAcl ?? rocketmqAdvertise) === undefined) return false;
  throw new BrokerError("invalid_setting", {
    problem: `--rocketmq-${rocketmqAcl ? "acl" : "advertise"} is for RocketMQ's clients, which have no port`,
    remedy: "add --rocketmq-port, or leave it out",
  });
}
