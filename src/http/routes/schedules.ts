import * as v from "valibot";
import { SCHEDULED_FIELDS } from "../../api/message-fields.ts";
import { MIB } from "../../runtime/units.ts";
import { withBody } from "../batch-body.ts";
import { jsonBody } from "../json-body.ts";
import { plainRoute } from "../route.ts";
import { fieldEntries, IN_JSON, listQuery, textOrNumber, whole, word } from "../schemas.ts";

const optionalText = v.optional(v.string());
const messageFields = fieldEntries(SCHEDULED_FIELDS, IN_JSON);
const missed = word(["once", "skip"]);

export const schedule = v.object({
  topic: v.string(),
  name: v.string(),
  cron: optionalText,
  zone: optionalText,
  every: v.optional(whole),
  missed,
  ...messageFields,
  keys: v.optional(v.pipe(v.array(v.string()), v.readonly())),
  body: optionalText,
  bodyBase64: optionalText,
  nextAt: v.nullable(whole),
});

const scheduleOptions = withBody({
  cron: optionalText,
  zone: optionalText,
  every: v.optional(textOrNumber),
  missed: v.optional(missed),
  ...messageFields,
});

export const SCHEDULE_ROUTES = [
  plainRoute("schedules", {
    summary: "List the schedules of every topic",
    query: listQuery,
    response: v.object({ schedules: v.array(schedule) }),
  }),
  plainRoute("schedule", { summary: "Show a schedule, and when it next fires", response: schedule }),
  plainRoute("putSchedule", {
    summary: "Send a message by cron or at an interval",
    body: jsonBody(scheduleOptions, MIB, "store the data elsewhere, and send its address"),
    response: schedule,
  }),
  plainRoute("deleteSchedule", { summary: "Delete a schedule", response: v.object({}) }),
];
