import type { EndpointName } from "../../api/operations.ts";
import type { Route } from "../route.ts";
import { ADMIN_ROUTES } from "./admin.ts";
import { BACKUP_ROUTES } from "./backup.ts";
import { CLUSTER_ROUTES } from "./cluster.ts";
import { CONSOLE_ROUTES } from "./console.ts";
import { DEFERRED_ROUTES } from "./deferred.ts";
import { EVENT_ROUTES } from "./events.ts";
import { GROUP_ROUTES } from "./groups.ts";
import { JOB_ROUTES } from "./jobs.ts";
import { LOOKUP_ROUTES } from "./lookup.ts";
import { METRICS_ROUTES } from "./metrics.ts";
import { openApiRoute } from "./openapi.ts";
import { READ_ROUTES } from "./read.ts";
import { SCHEDULE_ROUTES } from "./schedules.ts";
import { SEND_ROUTES } from "./send.ts";
import { STATUS_ROUTES } from "./status.ts";
import { TOPIC_ROUTES } from "./topics.ts";
import { WORK_ROUTES } from "./work.ts";

const LISTED = [
  ...SEND_ROUTES,
  ...READ_ROUTES,
  ...LOOKUP_ROUTES,
  ...EVENT_ROUTES,
  ...DEFERRED_ROUTES,
  ...GROUP_ROUTES,
  ...WORK_ROUTES,
  ...JOB_ROUTES,
  ...SCHEDULE_ROUTES,
  ...TOPIC_ROUTES,
  ...ADMIN_ROUTES,
  ...BACKUP_ROUTES,
  ...CLUSTER_ROUTES,
  ...STATUS_ROUTES,
  ...METRICS_ROUTES,
  openApiRoute((): readonly Route[] => LISTED),
  ...CONSOLE_ROUTES,
];

/** Fails to compile, and names the row, if a row of the table of operations has no route. */
type EveryRoute<_Unrouted extends "a route in src/http/routes for every operation"> = readonly Route[];

export const ROUTES: EveryRoute<`the operation ${Exclude<EndpointName, (typeof LISTED)[number]["name"]>}, which has no route`> =
  LISTED;
