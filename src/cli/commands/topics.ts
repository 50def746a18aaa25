import type { Command } from "commander";
import * as v from "valibot";
import { LIMITS } from "../../api/limits.ts";
import type { TopicInfo } from "../../api/types.ts";
import { filled, wholeNumber } from "../../runtime/settings.ts";
import { formatDuration, formatSize } from "../../runtime/units.ts";
import { addClientCommand, findTopic } from "../connection.ts";
import { misuse } from "../misuse.ts";
import { LIST_SETTINGS, pagesByName } from "../pages.ts";
import { columns, printList, type Row } from "../table.ts";
import { counted, examples } from "../terminal.ts";
import { POLICY_FLAGS, policyOptionsOf, policyText, retentionText } from "../topic-policy.ts";

const FROM_STORE = "as the store";

/** A broker of an older release gives no more than the name and the queues. */
type AnyTopic = Pick<TopicInfo, "name" | "queues"> & Partial<TopicInfo>;

export function addTopics(program: Command): void {
  const topics = program
    .command("topics")
    .description("list topics, and show, make, change, purge or delete one")
    .addHelpText(
      "after",
      examples(
        "keelmq topics",
        "keelmq topics create orders --queues 4 --retention 30d",
        "keelmq topics show orders",
        "keelmq topics delete orders",
      ),
    );
  for (const add of [addList, addShow, addCreate, addPurge, addErase]) add(topics);
  addDeleteTopic(topics, "delete");
}

function addList(topics: Command): void {
  addClientCommand(topics, {
    usage: "list",
    isDefault: true,
    description: "list topics, with what each keeps and its policy",
    examples: ["keelmq topics", "keelmq topics --prefix orders --json"],
    settings: LIST_SETTINGS,
    run({ mq, settings: { prefix, limit, json } }) {
      const pages = pagesByName(
        (page) => mq.topics({ prefix, ...page }),
        ({ name }) => name,
        limit,
      );
      return printList(pages, {
        json,
        headings: ["TOPIC", "QUEUES", "MESSAGES", "SIZE", "POLICY"],
        row: (topic) => [
          topic.name,
          topic.queues.length,
          countOf(topic),
          sizeOf(topic),
          policyText(topic) || "-",
        ],
        whenEmpty: "No topics found. A first send makes one: keelmq send orders hello",
      });
    },
  });
}

function countOf({ messages, queues }: AnyTopic): number {
  return messages ?? queues.reduce((sum, { minOffset, maxOffset }) => sum + maxOffset - minOffset, 0);
}

function sizeOf({ bytes }: AnyTopic): string {
  return bytes === undefined ? "-" : formatSize(bytes);
}

function addShow(topics: Command): void {
  addClientCommand(topics, {
    usage: "show <TOPIC>",
    description: "show a topic's size, policy, metadata and queues",
    examples: ["keelmq topics show orders"],
    async run({ mq, report }, name: string) {
      const topic = await mq.topic(name);
      await report(topic, ...columns(facts(topic)));
    },
  });
}

function facts(topic: AnyTopic): Row[] {
  const {
    retention = null,
    keepUnconsumed = null,
    maxSize,
    whenFull,
    compact,
    dedupWindow,
    dedupBy,
    metadata = {},
  } = topic;
  const yesOrNo = (isOn: boolean | undefined): string => (isOn ? "yes" : "no");
  return [
    ["Topic", topic.name],
    ["Messages", countOf(topic)],
    ["Size", sizeOf(topic)],
    ["Delayed", topic.delayed ?? "-"],
    ["Retention", retention === null ? FROM_STORE : retentionText(retention)],
    ["Keep unconsumed", keepUnconsumed === null ? FROM_STORE : yesOrNo(keepUnconsumed)],
    ["Max size", maxSize ? formatSize(maxSize) : "none of its own"],
    ["When full", whenFull ?? FROM_STORE],
    ["Compact", yesOrNo(compact)],
    ...(dedupWindow ? [["Dedup window", formatDuration(dedupWindow)]] : []),
    ...(dedupBy ? [["Dedup by", dedupBy]] : []),
    ...Object.entries(metadata).map(([name, value]) => ["Metadata", `${name}=${value}`]),
    ...topic.queues.map(({ queue, minOffset, maxOffset }) => [
      `Queue ${queue}`,
      minOffset < maxOffset ? `offsets ${minOffset} to ${maxOffset - 1}` : `empty, at offset ${maxOffset}`,
    ]),
  ];
}

function addCreate(topics: Command): void {
  addClientCommand(topics, {
    usage: "create <TOPIC>",
    description: "make a topic, or change its queues, policy or metadata; what is not given stays as it is",
    examples: [
      "keelmq topics create orders --queues 4",
      "keelmq topics create audit --retention forever",
      "keelmq topics create jobs --retention 0 --keep-unconsumed",
      "keelmq topics create prices --retention 1h --compact",
      "keelmq topics create clicks --max-size 1GiB --when-full drop-oldest",
      "keelmq topics create audit --retention default",
      "keelmq topics create orders --metadata owner=billing",
    ],
    settings: {
      queues: { schema: wholeNumber(1, LIMITS.queues), placeholder: "N", help: "how many queues it has (1)" },
      ...POLICY_FLAGS,
    },
    async run({ mq, settings, report }, name: string) {
      const policy = policyOptionsOf(settings);
      const before = await findTopic(mq, name);
      // A broker of an older release must be told the count.
      const queues = settings.queues ?? before?.queues.length ?? 1;
      const topic = await mq.putTopic(name, { queues, ...policy });
      await report(topic, outcomeOf(before, topic));
    },
  });
}

function outcomeOf(before: TopicInfo | undefined, topic: TopicInfo): string {
  const policy = policyText(topic) || (before && policyText(before) && "no policy of its own");
  const names = Object.keys(topic.metadata ?? {}).length;
  const metadata =
    names > 0 ? `${counted(names, "name")} in its metadata` : before?.metadata && "no metadata";
  const has = [counted(topic.queues.length, "queue"), policy, metadata].filter(Boolean).join(" and ");
  if (!before) return `Made ${topic.name}, with ${has}`;
  const shapeOf = ({ queues, messages, bytes, delayed, ...settings }: TopicInfo): string =>
    JSON.stringify([queues.length, settings]);
  return `${topic.name} ${shapeOf(before) === shapeOf(topic) ? "already" : "now"} has ${has}`;
}

function addPurge(topics: Command): void {
  addClientCommand(topics, {
    usage: "purge <TOPIC>",
    description: "remove all of a topic's messages, and keep its groups and policy",
    examples: ["keelmq topics purge orders"],
    async run({ mq, report }, name: string) {
      const result = await mq.purge(name);
      await report(result, `Purged ${counted(result.purged, "message")} from ${name}.`);
    },
  });
}

function addErase(topics: Command): void {
  addClientCommand(topics, {
    usage: "erase <TOPIC>",
    description: "hide some messages for good, and have the next clean remove their bytes",
    examples: ["keelmq topics erase orders --key customer-7", "keelmq topics erase orders --id $ID"],
    settings: {
      id: {
        schema: v.array(filled),
        placeholder: "ID",
        repeatable: true,
        flagOnly: true,
        help: "this message",
      },
      key: { schema: filled, placeholder: "KEY", flagOnly: true, help: "all with this among their keys" },
      orderKey: { schema: filled, placeholder: "KEY", flagOnly: true, help: "all with this order key" },
    },
    async run({ mq, settings: { id: ids, key, orderKey }, report }, name: string) {
      if ([ids, key, orderKey].filter((given) => given !== undefined).length !== 1)
        throw misuse("It is not clear which messages to erase", "give one of --id, --key and --order-key");
      const result = await mq.erase(name, { ids, key, orderKey });
      await report(
        result,
        `Erased ${counted(result.erased, "message")} from ${name}${result.erased === 0 ? ": it has none that matches, unless expired or erased before" : ""}. To remove erased bytes from the disk, run: keelmq clean`,
      );
    },
  });
}

export function addDeleteTopic(parent: Command, name: string): void {
  addClientCommand(parent, {
    usage: `${name} <TOPIC>`,
    description: "delete a topic, with its messages, groups and schedules",
    examples: [`keelmq ${parent.name()} ${name} orders`],
    async run({ mq, report }, topic: string) {
      await mq.deleteTopic(topic);
      await report({ deleted: topic }, `Deleted ${topic}.`);
    },
  });
}
