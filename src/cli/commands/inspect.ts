import type { Command } from "commander";
import { BROKER_SETTINGS } from "../../broker/settings.ts";
import { formatDuration, formatSize } from "../../runtime/units.ts";
import { type Inspection, inspectStore } from "../../store/offline/inspect.ts";
import { addSettings, STORE_SETTINGS } from "../settings.ts";
import { columns } from "../table.ts";
import { counted, examples, print } from "../terminal.ts";

const SETTINGS = {
  ...STORE_SETTINGS,
  retention: {
    ...BROKER_SETTINGS.retention,
    help: "show what this retention would delete (the store's own)",
  },
} as const;

export function addInspect(program: Command): void {
  const command = program
    .command("inspect")
    .description("say who wrote a stopped store, what it holds, and what a retention would delete")
    .addHelpText("after", examples("keelmq inspect --dir ~/store --retention 7d"));
  const settings = addSettings(command, SETTINGS);
  command.option("--json", "print the result as JSON").action(async ({ json }: { json?: boolean }) => {
    const { dir, retention } = settings();
    const found = await inspectStore(dir, { retentionMs: retention });
    await print(json ? [JSON.stringify(found)] : [...columns(facts(found)), ...topicTable(found)]);
  });
}

function facts(found: Inspection): string[][] {
  const { retention, oldestStoredAt, newestStoredAt, damagedStretches } = found;
  const times = [oldestStoredAt, newestStoredAt].map((timeMs) => new Date(timeMs ?? 0).toJSON());
  return [
    ["Last written by", found.lastWriter],
    ["keelmq format", String(found.format ?? "none")],
    ["Closed cleanly", found.closedCleanly ? "yes" : "no"],
    ["Segments", found.segmentBytes ? `${found.segments} of ${formatSize(found.segmentBytes)}` : "none"],
    ["Log offsets", `${found.start} to ${found.end}`],
    ...(found.archive.files > 0
      ? [["Archive", `${counted(found.archive.files, "file")}, ${formatSize(found.archive.bytes)}`]]
      : []),
    ["Messages", oldestStoredAt === null ? "none" : `${found.messages}, stored ${times.join(" to ")}`],
    ...(damagedStretches > 0 ? [["Damaged stretches", `${damagedStretches}; run keelmq verify`]] : []),
    ["Retention", `${formatDuration(retention.ms)} (${retention.source})`],
    [
      "It would delete",
      `${retention.expiredMessages} of ${found.messages} messages, ${retention.expiredSegments} of ${found.segments} segments`,
    ],
  ];
}

function topicTable({ topics }: Inspection): string[] {
  if (topics.length === 0) return [];
  const rows = topics.map(({ name, queues, messages, expired, archived = 0 }) =>
    [name, queues, messages, expired, archived].map(String),
  );
  const width = topics.some(({ archived }) => archived) ? undefined : -1;
  return [
    "",
    ...columns(
      [["TOPIC", "QUEUES", "MESSAGES", "EXPIRED", "ARCHIVED"], ...rows].map((row) => row.slice(0, width)),
    ),
  ];
}
