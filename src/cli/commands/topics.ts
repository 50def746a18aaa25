import type { Command } from "commander";
import { addClientCommand } from "../connection.ts";
import { LIST_SETTINGS, pagesByName } from "../pages.ts";
import { printList } from "../table.ts";

export function addTopics(program: Command): void {
  addClientCommand(program, {
    usage: "topics",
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
}
