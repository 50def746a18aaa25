import process from "node:process";
import type { Command } from "commander";
import { labelledFields } from "../../api/message-fields.ts";
import type { Message } from "../../api/types.ts";
import { toggle } from "../../runtime/settings.ts";
import { formatSize } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { bodyText } from "../messages.ts";
import { misuse } from "../misuse.ts";
import { columns, type Row } from "../table.ts";
import { formatTime, print, write } from "../terminal.ts";

export function addGet(program: Command): void {
  addClientCommand(program, {
    usage: "get <ID>",
    description: "show one message",
    examples: ["keelmq get $ID", "keelmq get $ID --body > logo.png"],
    settings: {
      body: {
        schema: toggle(),
        default: false,
        help: "write the body alone, byte for byte unless to a terminal",
      },
    },
    async run({ mq, settings, report }, id: string) {
      if (settings.body && settings.json)
        throw misuse("Both --body and --json are given", "give one of them");
      const message = await mq.get(id);
      if (!settings.body) return report(message, ...columns(facts(message)));
      return process.stdout.isTTY ? print([bodyText(message)]) : write(message.body);
    },
  });
}

function facts(message: Message): Row[] {
  const { id, topic, queue, offset, storedAt, dueAt, keys, properties } = message;
  const rows = [
    ["Id", id],
    ["Topic", topic],
    ["Queue", queue],
    ["Offset", offset < 0 ? "none yet" : offset],
    ["Stored", formatTime(storedAt)],
    ["Due", dueAt && formatTime(dueAt)],
    ["Keys", keys.join(" ") || undefined],
    ...labelledFields(message),
    ...Object.entries(properties).map(([name, value]) => ["Property", `${name}=${value}`]),
    ["Size", formatSize(message.body.length)],
    ["Body", bodyText(message)],
  ];
  return rows.filter(([, value]) => value !== undefined) as Row[];
}
