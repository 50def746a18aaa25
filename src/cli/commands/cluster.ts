import type { Command } from "commander";
import type { ClusterInfo, ClusterSettings, ShardInfo } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { toggle } from "../../runtime/settings.ts";
import { formatSize } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { misuse } from "../misuse.ts";
import { flagOf } from "../spelling.ts";
import { columns } from "../table.ts";
import { examples, print } from "../terminal.ts";
import { addDeleteTopic } from "./topics.ts";

const ASKED = { asked: true };

export function addCluster(program: Command): void {
  const cluster = program
    .command("cluster")
    .description("show a cluster's brokers and shards, and change them")
    .addHelpText(
      "after",
      examples("keelmq cluster", "keelmq cluster reassign 0 2,3,4", "keelmq cluster set retention=7d"),
    );
  addClientCommand(cluster, {
    usage: "show",
    isDefault: true,
    description: "show the brokers, and each shard's leader and copies",
    examples: ["keelmq cluster", "keelmq cluster --url http://10.0.0.5:7480 --json"],
    async run({ mq, report }) {
      const info = await mq.cluster();
      await report(info, ...picture(info));
    },
  });
  addClientCommand(cluster, {
    usage: "groups",
    description: "list every group with its shard, also while a shard has no leader",
    examples: ["keelmq cluster groups"],
    async run({ mq, settings: { json } }) {
      const groups = await mq.clusterGroups();
      const rows = groups.map(({ topic, name, shard }) => [topic, name, shard]);
      await print(
        json ? groups.map((group) => JSON.stringify(group)) : columns([["TOPIC", "GROUP", "SHARD"], ...rows]),
      );
    },
  });
  addClientCommand(cluster, {
    usage: "reassign <SHARD> <BROKERS>",
    description:
      "copy a shard to these brokers, the first being its preferred leader, and delete it from the others",
    examples: ["keelmq cluster reassign 0 2,3,4"],
    async run({ mq, report }, shard: string, brokers: string) {
      await mq.reassign(idOf(shard), brokers.split(",").map(idOf));
      await report(ASKED, "The shard is moving; `keelmq cluster` shows how far it is.");
    },
  });
  addClientCommand(cluster, {
    usage: "elect",
    description: "give each shard back to its preferred leader, if that is in sync",
    examples: ["keelmq cluster elect"],
    async run({ mq, report }) {
      await mq.electPreferred();
      await report(ASKED, "The preferred leaders are taking over.");
    },
  });
  addClientCommand(cluster, {
    usage: "set <NAME=VALUE...>",
    description: "change settings on every broker; with no value, take one back",
    examples: [
      "keelmq cluster set retention=7d keep-unconsumed=true",
      "keelmq cluster set shards=6",
      "keelmq cluster set max-size=",
    ],
    async run({ mq, report }, pairs: string[]) {
      await mq.configure(Object.fromEntries(pairs.map(settingOf)));
      const { settings } = await mq.cluster();
      await report(settings, ...columns(spelled(settings)));
    },
  });
  addDeleteTopic(cluster, "delete-topic");
  addClientCommand(cluster, {
    usage: "force <SHARD> <BROKER>",
    description: "when a shard's in-sync copies are gone for good, let another lead",
    examples: ["keelmq cluster force 0 3 --lose-writes"],
    settings: {
      loseWrites: { schema: toggle(), default: false, help: "accept the loss of what that broker lacks" },
    },
    async run({ mq, report, settings }, shard: string, broker: string) {
      if (!settings.loseWrites)
        throw misuse(
          "Acknowledged writes that this broker lacks would be lost",
          "add --lose-writes to accept that",
        );
      await mq.forceLeader(idOf(shard), idOf(broker));
      await report(ASKED, `Broker ${broker} is taking over.`);
    },
  });
}

function idOf(text: string): number {
  if (/^\s*\d{1,9}\s*$/.test(text)) return Number(text);
  throw misuse(
    `${quote(text)} is not the id of a shard or a broker`,
    "give a number that `keelmq cluster` shows",
  );
}

function settingOf(pair: string): [string, string | null] {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
  if (name === undefined) throw misuse(`${quote(pair)} has no value`, "write it like retention=7d");
  return [name.replace(/-(\w)/g, (_, letter: string) => letter.toUpperCase()), value || null];
}

/** As `set` takes them. */
function spelled(settings: ClusterSettings): [string, string][] {
  return Object.entries(settings).map(([name, value]) => [flagOf(name).slice("--".length), String(value)]);
}

function troubleOf({ leader, inSync, lag, movingTo }: ShardInfo, { brokers, settings }: ClusterInfo): string {
  if (leader === null)
    return inSync.length > 0 ? "waits for a broker that is in sync" : "waits for its brokers";
  if (!lag) return "its leader does not answer";
  const working = brokers.filter(({ id }) => inSync.includes(id)).length;
  if (working < Number(settings.minInSync)) return "too few copies to take writes";
  return movingTo ? `moving to ${movingTo}` : "";
}

function picture(info: ClusterInfo): string[] {
  const { controller, brokers, shards, settings, zookeeper } = info;
  const holders = new Set(shards.flatMap(({ replicas }) => replicas));
  const absent = [...holders.difference(new Set(brokers.map(({ id }) => id)))].sort((a, b) => a - b);
  const brokerRows = [...brokers, ...absent.map((id) => ({ id, url: "not running" }))].map(({ id, url }) => [
    id,
    url,
    shards.filter(({ leader }) => leader === id).length,
    shards.filter(({ replicas }) => replicas.includes(id)).length,
    id === controller ? "controller" : "",
  ]);
  const shardRows = shards.map((shard) => [
    shard.id,
    shard.leader ?? "none",
    shard.epoch,
    shard.replicas.join(),
    shard.inSync.toSorted((a, b) => a - b).join() || "none",
    shard.lag ? formatSize(Math.max(0, ...shard.lag.map(({ bytes }) => bytes))) : "unknown",
    troubleOf(shard, info),
  ]);
  const remarks = {
    none: ["This broker runs alone."],
    unreachable: ["This broker cannot reach ZooKeeper, so this is what it last knew."],
    connected: shards.length === 0 ? [`The shards are placed once ${settings.replicas} brokers run.`] : [],
  };
  return [
    ...columns([["BROKER", "URL", "LEADS", "COPIES", ""], ...brokerRows]),
    "",
    ...columns([["SHARD", "LEADER", "EPOCH", "REPLICAS", "IN SYNC", "LAG", ""], ...shardRows]),
    "",
    ...columns([
      [
        spelled(settings)
          .map((pair) => pair.join("="))
          .join(" "),
      ],
    ]),
    ...remarks[zookeeper],
  ];
}
