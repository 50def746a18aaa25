import type { Command } from "commander";
import * as v from "valibot";
import { LIMITS } from "../../api/limits.ts";
import { filled, toggle, wholeNumber } from "../../runtime/settings.ts";
import { parseTime } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { messageLine } from "../messages.ts";
import { print, warn } from "../terminal.ts";

export function addFind(program: Command): void {
  addClientCommand(program, {
    usage: "find <TOPIC>",
    description: "print a topic's messages by key, by order key and by time",
    examples: [
      "keelmq find orders --key o-7",
      "keelmq find prices --order-key sku-9 --newest --limit 1",
      "keelmq find orders --since 2030-01-31T09:00:00Z --until 2030-01-31T10:00:00Z --json",
    ],
    settings: {
      key: { schema: filled, placeholder: "KEY", help: "only messages with this among their keys" },
      orderKey: { schema: filled, placeholder: "KEY", help: "only messages with this order key" },
      since: { schema: v.string(), placeholder: "TIME", help: "only those stored at or after this" },
      until: { schema: v.string(), placeholder: "TIME", help: "only those stored at or before this" },
      newest: { schema: toggle(), default: false, help: "start with the newest, and not the oldest" },
      limit: { schema: wholeNumber(1), placeholder: "N", help: "end after this many messages" },
    },
    async run({ mq, settings }, topic: string) {
      const { key, orderKey, since, until, newest, json, limit: most = Number.POSITIVE_INFINITY } = settings;
      const search = {
        key,
        orderKey,
        since: since === undefined ? undefined : parseTime(since, "--since"),
        until: until === undefined ? undefined : parseTime(until, "--until"),
        order: newest ? ("newest" as const) : undefined,
      };
      let count = 0;
      let cursor: string | undefined;
      do {
        const limit = Math.min(most - count, LIMITS.pageMessages);
        const page = await mq.find(topic, { ...search, limit, cursor });
        await print(page.messages.map((message) => (json ? JSON.stringify(message) : messageLine(message))));
        count += page.messages.length;
        cursor = page.cursor;
      } while (cursor !== undefined && count < most);
      if (count === 0 && !json) warn("No message matches");
    },
  });
}
