import type { Command } from "commander";
import { quote } from "../../runtime/errors.ts";
import { toggle } from "../../runtime/settings.ts";
import { picture, spelled } from "../cluster-picture.ts";
import { addClientCommand } from "../connection.ts";
import { misuse } from "../misuse.ts";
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
    usage: "drain <BROKER>",
    description: "move all of a broker's copies to others, and give it no more",
    examples: ["keelmq cluster drain 4", "keelmq cluster drain 4 --cancel"],
    settings: {
      cancel: { schema: toggle(), default: false, flagOnly: true, help: "let it hold copies again" },
    },
    async run({ mq, report, settings: { cancel } }, broker: string) {
      await mq.drain(idOf(broker), { cancel });
      await report(
        ASKED,
        cancel
          ? `Broker ${broker} may hold copies again.`
          : `Broker ${broker} is draining; \`keelmq cluster\` shows it as drained, or no longer lists it, once it has no copy.`,
      );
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
      "keelmq cluster set shards=6 replace-after=30m",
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
