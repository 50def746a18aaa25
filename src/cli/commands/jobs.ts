import type { Command } from "commander";
import { hasEnded, LISTED_STATES } from "../../api/job-states.ts";
import { LIMITS } from "../../api/limits.ts";
import type { JobInfo, Keelmq } from "../../api/types.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { choice } from "../../runtime/settings.ts";
import { formatDuration } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { JobNotDone } from "../job-not-done.ts";
import { length } from "../lengths.ts";
import { LIST_SETTINGS, pagesByCursor } from "../pages.ts";
import { columns, printList, type Row } from "../table.ts";
import { formatTime } from "../terminal.ts";

/** A broker that is stopping answers at once. */
const BETWEEN_WAITS_MS = 100;

export function addJob(program: Command): void {
  addClientCommand(program, {
    usage: "job <TOPIC> <GROUP> <ID>",
    description: "show what became of a message in a group: its state, progress and result",
    examples: ["keelmq job orders billing $ID", "keelmq job orders billing $ID --wait 10m --json"],
    settings: {
      wait: {
        schema: length(0),
        placeholder: "DURATION",
        help: "wait this long for its end; exit 0 if it is done, 6 if it ended otherwise, 7 if it has not ended",
      },
    },
    async run({ mq, settings: { wait }, report }, topic: string, group: string, id: string) {
      const job = await jobAfter(mq, [topic, group, id], wait ?? 0);
      await report(job, ...columns(facts(job)));
      if (wait === undefined || job.state === "done") return;
      throw hasEnded(job.state)
        ? new JobNotDone(`The job ended as ${job.state}`, true)
        : new JobNotDone(`The job is still ${job.state} after ${formatDuration(wait)}`, false);
    },
  });
}

/** One request waits for only so long. */
async function jobAfter(mq: Keelmq, name: [string, string, string], waitMs: number): Promise<JobInfo> {
  const deadlineMs = systemClock.elapsed() + waitMs;
  const leftMs = (): number => Math.max(0, Math.ceil(deadlineMs - systemClock.elapsed()));
  for (;;) {
    const job = await mq.job(...name, { wait: Math.min(leftMs(), LIMITS.waitMs) });
    if (hasEnded(job.state) || leftMs() === 0) return job;
    await sleep(systemClock, Math.min(leftMs(), BETWEEN_WAITS_MS));
  }
}

function facts({ id, state, attempt, dueAt, worker, lastError, progress, result }: JobInfo): Row[] {
  const rows = [
    ["Id", id],
    ["State", state],
    ["Attempts", attempt],
    ["Due", dueAt && formatTime(dueAt)],
    ["Worker", worker],
    ["Last error", lastError],
    ["Progress", JSON.stringify(progress)],
    ["Result", JSON.stringify(result)],
  ];
  return rows.filter(([, value]) => value !== undefined) as Row[];
}

export function addJobs(program: Command): void {
  addClientCommand(program, {
    usage: "jobs <TOPIC> <GROUP>",
    description: "list a group's jobs that are in one state",
    examples: ["keelmq jobs orders billing", "keelmq jobs orders billing --state retrying --json"],
    settings: {
      state: {
        schema: choice(...LISTED_STATES),
        placeholder: LISTED_STATES.join("|"),
        default: "waiting",
        help: "which to list",
      },
      limit: LIST_SETTINGS.limit,
    },
    run({ mq, settings: { state, limit, json } }, topic: string, group: string) {
      const pages = pagesByCursor(
        (page) => mq.listJobs(topic, group, { state, ...page }),
        ({ jobs }) => jobs,
        limit,
      );
      return printList(pages, {
        json,
        headings: ["ID", "STATE", "ATTEMPTS", "DUE", "WORKER", "ERROR"],
        row: (job) => [
          job.id,
          job.state,
          job.attempt,
          job.dueAt === undefined ? "-" : formatTime(job.dueAt),
          job.worker ?? "-",
          job.lastError ?? "-",
        ],
        whenEmpty: `${group} has no ${state} jobs on ${topic}`,
      });
    },
  });
}

export function addPromote(program: Command): void {
  addClientCommand(program, {
    usage: "promote <TOPIC> <GROUP> <ID>",
    description: "run a delayed or retrying job now; a delayed message falls due for every group",
    examples: ["keelmq promote orders billing $ID"],
    async run({ mq, report }, topic: string, group: string, id: string) {
      const job = await mq.promote(topic, group, id);
      await report(job, `Promoted ${job.id}, which is now ${job.state}`);
    },
  });
}

export function addRemove(program: Command): void {
  addClientCommand(program, {
    usage: "remove <TOPIC> <GROUP> <ID>",
    description: "take a job from this group alone, and abort it if it is running",
    examples: ["keelmq remove orders billing $ID"],
    async run({ mq, report }, topic: string, group: string, id: string) {
      await mq.removeJob(topic, group, id);
      await report({ removed: id }, `Removed ${id} from ${group}`);
    },
  });
}

export function addWorkers(program: Command): void {
  addClientCommand(program, {
    usage: "workers <TOPIC> <GROUP>",
    description: "list a group's workers that were seen in the last minute, or hold a job",
    examples: ["keelmq workers orders billing"],
    run: async ({ mq, settings: { json } }, topic: string, group: string) =>
      printList([await mq.workers(topic, group)], {
        json,
        headings: ["WORKER", "LEASED", "LAST SEEN"],
        row: ({ name, leased, lastSeenAt }) => [name, leased, formatTime(lastSeenAt)],
        whenEmpty: `No worker of ${group} on ${topic} has given its name in the last minute`,
      }),
  });
}
