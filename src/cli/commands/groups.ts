import type { Command } from "commander";
import type { GroupInfo } from "../../api/types.ts";
import { toggle } from "../../runtime/settings.ts";
import { formatDuration } from "../../runtime/units.ts";
import { addClientCommand, unlessMissing } from "../connection.ts";
import { GROUP_FLAGS, groupOptionsOf, limitsText } from "../group-settings.ts";
import { length } from "../lengths.ts";
import { LIST_SETTINGS, pagesByName } from "../pages.ts";
import { positionOf } from "../position.ts";
import { columns, printList, type Row } from "../table.ts";
import { counted, formatTime, warn } from "../terminal.ts";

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
          "LIMITS",
        ],
        row,
        whenEmpty: "No groups found. A first consumer makes one: keelmq consume orders billing",
      });
    },
  });
}

function row(group: GroupInfo): Row {
  const { topic, name, lag, leased, retrying, dead, expired } = group;
  // A broker of an older release does not count them.
  const counts = [lag, leased, retrying, dead, expired, group.filtered ?? "-"];
  return [topic, name, ...counts, oldestText(group), stateText(group), limitsText(group) || "-"];
}

function oldestText({ oldestPendingAt }: GroupInfo): string {
  return oldestPendingAt === null ? "-" : formatTime(oldestPendingAt);
}

function stateText({ paused, atRisk }: GroupInfo): string {
  return [...(paused ? ["paused"] : []), ...(atRisk ? ["at risk of expiry"] : [])].join(", ") || "ok";
}

export function addGroup(program: Command): void {
  addClientCommand(program, {
    usage: "group <TOPIC> <GROUP>",
    description: "show a group; with a setting, make or change it first",
    examples: [
      "keelmq group emails send",
      "keelmq group emails send --timeout 30s --max-leased 20 --rate 10/1s",
      "keelmq group emails send --rate none",
    ],
    // `consume` has always taken a bare number of milliseconds here, and scripts may rely on that.
    settings: { ...GROUP_FLAGS, lease: { ...GROUP_FLAGS.lease, schema: length() } },
    async run({ mq, settings, report }, topic: string, name: string) {
      const options = groupOptionsOf(settings);
      const isChange = Object.values(options).some((value) => value !== undefined);
      // A mistyped name would otherwise look like a limit that is in force.
      const isNew = isChange && !(await unlessMissing(mq.group(topic, name)));
      const group = await (isChange ? mq.putGroup(topic, name, options) : mq.group(topic, name));
      if (isNew) warn(`There was no group ${name} on ${topic}, so it has been made`);
      await report(group, ...columns(facts(group)));
    },
  });
}

function facts(group: GroupInfo): Row[] {
  const { lag, leased, retrying, backoff } = group;
  return [
    ["Topic", group.topic],
    ["Group", group.name],
    ["State", stateText(group)],
    ["Lag", `${lag}, with ${leased} leased and ${retrying} retrying`],
    ["Oldest pending", oldestText(group)],
    ["Dead", group.dead],
    ["Expired", group.expired],
    ["Filtered", group.filtered ?? "-"],
    ["Tags", group.tags.join(" ") || "any"],
    ["Lease", formatDuration(group.lease)],
    ["Max attempts", group.maxAttempts],
    ["Backoff", `${formatDuration(backoff.initial)} to ${formatDuration(backoff.max)}`],
    ["Limits", limitsText(group) || "none"],
    ...(group.deadLetterTopic ? [["Dead letters go to", group.deadLetterTopic]] : []),
    ...(group.retriesExpire ? [["Retries", "expire with the topic's retention"]] : []),
  ];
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
