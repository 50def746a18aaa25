import type { Command } from "commander";
import { LIMITS } from "../../api/limits.ts";
import { wholeNumber } from "../../runtime/settings.ts";
import { addClientCommand, findTopic } from "../connection.ts";
import { LIST_SETTINGS, pagesByName } from "../pages.ts";
import { printList } from "../table.ts";
import { counted, examples } from "../terminal.ts";

export function addTopics(program: Command): void {
  const topics = program
    .command("topics")
    .description("list topics, and make or delete one")
    .addHelpText(
      "after",
      examples("keelmq topics", "keelmq topics create orders --queues 4", "keelmq topics delete orders"),
    );
  addClientCommand(topics, {
    usage: "list",
    isDefault: true,
    description: "list topics, with how many messages each keeps",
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
        headings: ["TOPIC", "QUEUES", "MESSAGES"],
        row: ({ name, queues }) => [
          name,
          queues.length,
          queues.reduce((sum, { minOffset, maxOffset }) => sum + maxOffset - minOffset, 0),
        ],
        whenEmpty: "No topics found. A first send makes one: keelmq send orders hello",
      });
    },
  });
  addClientCommand(topics, {
    usage: "create <TOPIC>",
    description: "make a topic, or give it more queues; one that is already so is left alone",
    examples: ["keelmq topics create orders", "keelmq topics create orders --queues 4"],
    settings: {
      queues: { schema: wholeNumber(1, LIMITS.queues), placeholder: "N", help: "how many queues it has (1)" },
    },
    async run({ mq, settings, report }, name: string) {
      const before = await findTopic(mq, name);
      const queues = settings.queues ?? before?.queues.length ?? 1;
      const topic = await mq.putTopic(name, { queues });
      const outcome = before
        ? `${name} ${before.queues.length === queues ? "already" : "now"} has`
        : `Made ${name}, with`;
      await report(topic, `${outcome} ${counted(queues, "queue")}`);
    },
  });
  addDeleteTopic(topics, "delete");
}

export function addDeleteTopic(parent: Command, name: string): void {
  addClientCommand(parent, {
    usage: `${name} <TOPIC>`,
    description: "delete a topic, with its messages and groups",
    examples: [`keelmq ${parent.name()} ${name} orders`],
    async run({ mq, report }, topic: string) {
      await mq.deleteTopic(topic);
      await report({ deleted: topic }, `Deleted ${topic}.`);
    },
  });
}
