import type { Command } from "commander";
import type { GroupInfo } from "../../api/types.ts";
import { toggle } from "../../runtime/settings.ts";
import { addClientCommand } from "../connection.ts";
import { LIST_SETTINGS, pagesByName } from "../pages.ts";
import { positionOf } from "../position.ts";
import { printList, type Row } from "../table.ts";
import { counted, formatTime } from "../terminal.ts";

export function addGroups(program: Command): void {
  addClientCommand(program, {
    usage: "groups [TOPIC]",
    description: "list groups, with how far behind each is",
    examples: ["keelmq groups", "keelmq groups orders --json"],
    settings: {
      ...LIST_SETTINGS,
      prefix: { ...LIST_SETTINGS.prefix, help: "list only those whose TOPIC/GROUP starts with this" },
    },
    run({ mq, settings: { prefix, limit, json } }, topic?: string) {
      const pages = pagesByName(
        (page) => mq.groups(topic, { prefix, ...page }),
        (group) => `${group.topic}/${group.name}`,
        limit,
      );
      return printList(pages, {
        json,
        headings: [
          "TOPIC",
          "GROUP",
          "LAG",
          "LEASED",
          "RETRYING",
          "DEAD",
          "EXPIRED",
          "FILTERED",
          "OLDEST PENDING",
          "STATE",
        ],
        row,
        whenEmpty: "No groups found. A first consumer makes one: keelmq consume orders billing",
      });
    },
  });
}

function row(group: GroupInfo): Row {
  const { topic, name, lag, leased, retrying, dead, expired, oldestPendingAt, paused, atRisk } = group;
  // A broker of an older release does not count them.
  const filtered = group.filtered ?? "-";
  const oldest = oldestPendingAt === null ? "-" : formatTime(oldestPendingAt);
  const state = [...(paused ? ["paused"] : []), ...(atRisk ? ["at risk of expiry"] : [])].join(", ") || "ok";
  return [topic, name, lag, leased, retrying, dead, expired, filtered, oldest, state];
}

export function addSeek(program: Command): void {
  addClientCommand(program, {
    usage: "seek <TOPIC> <GROUP> <TO>",
    description: "move a group to earliest, latest or a time",
    examples: [
      "keelmq seek orders billing 2030-01-31T09:00:00Z --dry-run",
      "keelmq seek orders billing latest",
    ],
    settings: { dryRun: { schema: toggle(), default: false, help: "only say what would happen" } },
    async run({ mq, settings: { dryRun }, report }, topic: string, group: string, to: string) {
      const sought = await mq.seek(topic, group, { to: positionOf(to, "TO"), dryRun });
      const effect = `skip ${counted(sought.skipped, "message")} and replay ${sought.replayed}`;
      await report(
        sought,
        dryRun ? `${group} would ${effect}. Nothing was changed` : `Moved ${group}, to ${effect}`,
      );
    },
  });
}

export function addPause(program: Command): void {
  addClientCommand(program, {
    usage: "pause <TOPIC> <GROUP>",
    description: "stop a group's deliveries",
    examples: ["keelmq pause orders billing"],
    run: async ({ mq, report }, topic: string, group: string) =>
      report(await mq.pause(topic, group), `Paused ${group} on ${topic}`),
  });
}

export function addResume(program: Command): void {
  addClientCommand(program, {
    usage: "resume <TOPIC> <GROUP>",
    description: "start a paused group's deliveries again",
    examples: ["keelmq resume orders billing"],
    run: async ({ mq, report }, topic: string, group: string) =>
      report(await mq.resume(topic, group), `Resumed ${group} on ${topic}`),
  });
}
