import type { Command } from "commander";
import { MESSAGE_FIELDS, PLAIN_FIELDS } from "../../api/message-fields.ts";
import type { ScheduleInfo } from "../../api/types.ts";
import { choice, filled } from "../../runtime/settings.ts";
import { formatDuration } from "../../runtime/units.ts";
import { addClientCommand } from "../connection.ts";
import { length } from "../lengths.ts";
import { MESSAGE_FLAGS, messageOptionsOf, wholeInput } from "../message-flags.ts";
import { binaryText, shortened } from "../messages.ts";
import { misuse } from "../misuse.ts";
import { LIST_SETTINGS, pagesByName } from "../pages.ts";
import { columns, printList, type Row } from "../table.ts";
import { examples, formatTime } from "../terminal.ts";

const BODY_CHARACTERS = 32;
const NIGHTLY = 'keelmq schedules put reports nightly go --cron "0 2 * * *" --zone Europe/Berlin';

export function addSchedules(program: Command): void {
  const schedules = program
    .command("schedules")
    .description("list schedules, and show, put or delete one")
    .addHelpText("after", examples("keelmq schedules", NIGHTLY, "keelmq schedules delete reports nightly"));
  for (const add of [addList, addShow, addPut, addDelete]) add(schedules);
}

function addList(schedules: Command): void {
  addClientCommand(schedules, {
    usage: "list",
    isDefault: true,
    description: "list schedules, with when each next fires",
    examples: ["keelmq schedules", "keelmq schedules --prefix reports/ --json"],
    settings: {
      ...LIST_SETTINGS,
      prefix: { ...LIST_SETTINGS.prefix, help: "list only those whose TOPIC/NAME starts with this" },
    },
    run({ mq, settings: { prefix, limit, json } }) {
      const pages = pagesByName(
        (page) => mq.schedules({ prefix, ...page }),
        ({ topic, name }) => `${topic}/${name}`,
        limit,
      );
      return printList(pages, {
        json,
        headings: ["TOPIC", "SCHEDULE", "WHEN", "NEXT", "BODY"],
        row: (each) => [
          each.topic,
          each.name,
          timingText(each),
          nextText(each),
          shortened(bodyOf(each), BODY_CHARACTERS),
        ],
        whenEmpty: "No schedules found. Make one: keelmq schedules put reports hourly go --every 1h",
      });
    },
  });
}

function addShow(schedules: Command): void {
  addClientCommand(schedules, {
    usage: "show <TOPIC> <NAME>",
    description: "show a schedule and its message",
    examples: ["keelmq schedules show reports nightly"],
    async run({ mq, report }, topic: string, name: string) {
      const schedule = await mq.schedule(topic, name);
      await report(schedule, ...columns(facts(schedule)));
    },
  });
}

function facts(schedule: ScheduleInfo): Row[] {
  const { topic, name, missed, queue, keys = [], properties = {} } = schedule;
  const rows = [
    ["Topic", topic],
    ["Schedule", name],
    ["When", timingText(schedule)],
    ["Next", nextText(schedule)],
    ["If missed", missed === "once" ? "fire once" : "skip"],
    ["Queue", queue],
    ["Keys", keys.join(" ") || undefined],
    ...PLAIN_FIELDS.map((field) => [MESSAGE_FIELDS[field].label, schedule[field]]),
    ...Object.entries(properties).map(([property, value]) => ["Property", `${property}=${value}`]),
    ["Body", bodyOf(schedule)],
  ];
  return rows.filter(([, value]) => value !== undefined) as Row[];
}

function addPut(schedules: Command): void {
  addClientCommand(schedules, {
    usage: "put <TOPIC> <NAME> [BODY]",
    description: "make or replace a schedule that sends BODY, or standard input; it is safe to run again",
    examples: [NIGHTLY, "keelmq schedules put probes ping '{}' --every 30s --missed skip --priority 9"],
    settings: {
      cron: { schema: filled, placeholder: "CRON", help: 'when it fires, as in "0 2 * * *" or @daily' },
      zone: { schema: filled, placeholder: "ZONE", flagOnly: true, help: "the cron's time zone (UTC)" },
      every: { schema: length(), placeholder: "DURATION", help: "fire at this interval, in place of a cron" },
      missed: {
        schema: choice("once", "skip"),
        placeholder: "once|skip",
        help: "after an outage, fire once for the missed times or skip them (once)",
      },
      ...MESSAGE_FLAGS,
    },
    async run({ mq, settings, report }, topic: string, name: string, body: string | undefined) {
      const { cron, zone, every, missed } = settings;
      if ((cron === undefined) === (every === undefined))
        throw misuse("It is not clear when the schedule fires", "give one of --cron and --every");
      const options = { cron, zone, every, missed, ...messageOptionsOf(settings) };
      const schedule = await mq.putSchedule(topic, name, { ...options, body: body ?? (await wholeInput()) });
      await report(
        schedule,
        `${name} of ${topic} fires ${timingText(schedule)}. Next: ${nextText(schedule)}`,
      );
    },
  });
}

function addDelete(schedules: Command): void {
  addClientCommand(schedules, {
    usage: "delete <TOPIC> <NAME>",
    description: "delete a schedule; the messages that it has sent stay",
    examples: ["keelmq schedules delete reports nightly"],
    async run({ mq, report }, topic: string, name: string) {
      await mq.deleteSchedule(topic, name);
      await report({ topic, deleted: name }, `Deleted the schedule ${name} of ${topic}`);
    },
  });
}

function timingText({ cron, zone, every }: ScheduleInfo): string {
  return every === undefined ? `at "${cron}" in ${zone}` : `every ${formatDuration(every)}`;
}

function nextText({ nextAt }: ScheduleInfo): string {
  return nextAt === null ? "never" : formatTime(nextAt);
}

function bodyOf({ body, bodyBase64 = "" }: ScheduleInfo): string {
  return body ?? binaryText(Uint8Array.fromBase64(bodyBase64));
}
