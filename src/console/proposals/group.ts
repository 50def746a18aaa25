import type { GroupInfo, GroupOptions, Position, Rate, Sought } from "../../client/index.ts";
import { quote } from "../../runtime/errors.ts";
import { formatDuration, splitRate } from "../../runtime/units.ts";
import { counted, joined, LOCAL_ZONE, whole } from "../format.ts";
import type { Proposal } from "../parts/confirm.tsx";
import { durationIn, type Form, type Values } from "../parts/forms.tsx";
import { watchArrivals } from "./arrivals.ts";
import { editsOf, type Setting } from "./edits.ts";

export type GroupName = Pick<GroupInfo, "topic" | "name">;

export function pauseOrResume({ topic, name, paused }: GroupInfo): Proposal {
  const verb = paused ? "Resume" : "Pause";
  return {
    title: `${verb} ${topic} / ${name}`,
    verb,
    async plan(mq) {
      const { lag, leased } = await mq.group(topic, name);
      const waiting = counted(lag - leased, "waiting message");
      if (paused) {
        return {
          effect: `Deliveries start again, with ${waiting}.`,
          make: (mq) => mq.resume(topic, name).then(() => `Resumed ${name}`),
        };
      }
      return {
        effect: `Deliveries stop, which holds back ${waiting} and any sent later.`,
        detail: `Workers can still settle the ${whole(leased)} they hold. Retention goes on.`,
        make: (mq) => mq.pause(topic, name).then(() => `Paused ${name}`),
      };
    },
  };
}

const AGO_MS: Readonly<Record<string, number>> = { minute: 60_000, hour: 3_600_000, day: 86_400_000 };

const SEEK_FORM: Form = {
  position: {
    label: "Move to",
    initial: "earliest",
    choices: {
      earliest: "The oldest message",
      day: "The start of the last 24 hours",
      hour: "The start of the last hour",
      minute: "The start of the last minute",
      latest: "The next one to be sent",
      time: "A time",
    },
  },
  time: {
    label: `Time in ${LOCAL_ZONE}`,
    type: "datetime-local",
    required: true,
    isShown: ({ position }) => position === "time",
  },
};

function positionOf({ position = "earliest", time = "" }: Values): Position {
  const agoMs = AGO_MS[position];
  if (agoMs !== undefined) return Date.now() - agoMs;
  return position === "time" ? new Date(time).getTime() : position;
}

function effectOf({ skipped, replayed }: Sought): string {
  return `${counted(skipped, "message")} skipped, ${counted(replayed, "message")} replayed`;
}

export function seek({ topic, name }: GroupName): Proposal {
  return {
    title: `Seek ${topic} / ${name}`,
    verb: "Seek",
    form: { fields: SEEK_FORM, button: "Dry run" },
    async plan(mq, values) {
      const to = positionOf(values);
      const { dead } = await mq.group(topic, name);
      const checkArrivals = await watchArrivals(mq, topic);
      const dryRun = await mq.seek(topic, name, { to, dryRun: true });
      const bounds = { maxSkipped: dryRun.skipped, maxReplayed: dryRun.replayed };
      return {
        effect: effectOf(dryRun),
        detail: joined(" ", [
          "This was a dry run. Nothing has changed yet. A seek ends the group's leases and retries.",
          dead > 0 &&
            (dryRun.replayed > 0
              ? `It has ${counted(dead, "dead letter")}. Those that are replayed run again, and leave the list if they succeed.`
              : "Its dead letters stay."),
        ]),
        destroys: dryRun.skipped > 0,
        async make(mq, mayGrow) {
          if (to === "latest" && !mayGrow) await checkArrivals();
          return `Moved ${name}: ${effectOf(await mq.seek(topic, name, { to, ...(!mayGrow && bounds) }))}`;
        },
      };
    },
  };
}

export function rateText(rate: Rate<number> | null): string | undefined {
  return rate ? `${rate.max}/${formatDuration(rate.per)}` : undefined;
}

function readRate(text: string, name: string): Rate {
  const rate = splitRate(text);
  if (!rate) throw new Error(`${name} is ${quote(text)}, which is not a rate; write it like 10/s or 600/5m`);
  return { ...rate, per: durationIn(name, rate.per) };
}

export function editLimits(group: GroupInfo): Proposal {
  const { topic, name, timeout } = group;
  const duration = { read: (text: string, field: string) => durationIn(field, text) };
  const count = { type: "number", read: Number } as const;
  const rate = { placeholder: "no limit", read: readRate };
  const fields: Record<string, Setting> = {
    maxLeased: {
      label: "Jobs at once",
      initial: group.maxLeased?.toString(),
      placeholder: "no limit",
      ...count,
    },
    perKey: { label: "Jobs at once for each key", initial: `${group.perKey}`, placeholder: "1", ...count },
    rate: { label: "Rate", initial: rateText(group.rate), ...rate },
    keyRate: { label: "Rate for each key", initial: rateText(group.keyRate), ...rate },
    timeout: {
      label: "Timeout",
      initial: timeout ? formatDuration(timeout) : "",
      placeholder: "none",
      ...duration,
    },
    lease: { label: "Lease", initial: formatDuration(group.lease), required: true, ...duration },
    maxAttempts: { label: "Attempts", initial: `${group.maxAttempts}`, required: true, ...count },
  };
  return {
    title: `Limits of ${topic} / ${name}`,
    verb: "Save",
    form: { fields, button: "Review" },
    plan(_, values) {
      const { options, text } = editsOf<GroupOptions>(fields, values);
      return {
        effect: text,
        detail:
          "This holds for all of the group's workers. One that starts with its own value sets that again.",
        async make(mq) {
          // A put would make the group again, if it has been deleted meanwhile.
          await mq.group(topic, name);
          await mq.putGroup(topic, name, options);
          return `Changed the limits of ${name}`;
        },
      };
    },
  };
}
