import type { Command } from "commander";
import type { Status } from "../../api/types.ts";
import { formatDuration, formatSize } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { columns, type Row } from "../table.ts";
import { counted, formatTime } from "../terminal.ts";

export function addStatus(program: Command): void {
  addClientCommand(program, {
    usage: "status",
    description: "show a broker's health, traffic, log, archive and disk",
    examples: ["keelmq status", "keelmq status --url https://mq.example.com:7480 --json"],
    async run({ mq, report }) {
      const status = await mq.status();
      await report(status, ...columns(facts(status)));
    },
  });
}

function facts(status: Status): Row[] {
  const { positions, segments, disk, archive, held, totals, groups, tasks } = status;
  const atRisk = groups.atRisk > 0 ? `, ${groups.atRisk} at risk of expiry` : "";
  return [
    ["Broker", `keelmq ${status.version}, started ${formatTime(status.startedAt)}`],
    ["Takes sends", status.writable ? "yes" : `no: ${status.refusal?.detail}`],
    ...(status.missingShards
      ? [
          [
            "Partial",
            `the counts below leave out the shards that did not answer: ${status.missingShards.join(", ")}`,
          ],
        ]
      : []),
    ["Writes", `${status.flush} flush, ${status.writeMode}`],
    [
      "Since the start",
      `${totals.sent} sent (${formatSize(totals.sentBytes)}), ${totals.delivered} delivered, ${totals.acknowledged} acknowledged`,
    ],
    ["Topics", status.topics],
    [
      "Groups",
      `${groups.count}, with a lag of ${groups.lag} and ${counted(groups.dead, "dead letter")}${atRisk}`,
    ],
    [
      "Held",
      `${held.delayed} delayed, ${held.prepared} prepared, ${formatSize(held.bytes)} of ${formatSize(held.quotaBytes)}`,
    ],
    [
      status.shard === undefined ? "Log" : `Log of shard ${status.shard}`,
      `${counted(segments.count, "segment")} of ${formatSize(segments.size)}, offsets ${positions.start} to ${positions.written}, flushed to ${positions.flushed}`,
    ],
    // A broker of an older release has none.
    ...(archive ? [["Archive", `${counted(archive.files, "file")}, ${formatSize(archive.bytes)}`]] : []),
    ["Retention", formatDuration(status.retentionMs)],
    [
      "Disk",
      `${formatSize(disk.usedBytes)} used by the store, ${formatSize(disk.freeBytes)} free of ${formatSize(disk.totalBytes)}`,
    ],
    ...tasks
      .filter(({ failures }) => failures > 0)
      .map(({ name, failures, runs, lastError }) => [
        "Task failures",
        `${name}, ${failures} of ${runs} runs: ${lastError}`,
      ]),
  ];
}
