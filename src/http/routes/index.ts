import type { Route } from "../route.ts";
import { ADMIN_ROUTES } from "./admin.ts";
import { BACKUP_ROUTES } from "./backup.ts";
import { CLUSTER_ROUTES } from "./cluster.ts";
import { CONSOLE_ROUTES } from "./console.ts";
import { DEFERRED_ROUTES } from "./deferred.ts";
import { EVENT_ROUTES } from "./events.ts";
import { GROUP_ROUTES } from "./groups.ts";
import { LOOKUP_ROUTES } from "./lookup.ts";
import { METRICS_ROUTES } from "./metrics.ts";
import { OPENAPI_ROUTES } from "./openapi.ts";
import { READ_ROUTES } from "./read.ts";
import { SEND_ROUTES } from "./send.ts";
import { STATUS_ROUTES } from "./status.ts";
import { TOPIC_ROUTES } from "./topics.ts";
import { WORK_ROUTES } from "./work.ts";

export const ROUTES: readonly Route[] = [
  ...SEND_ROUTES,
  ...READ_ROUTES,
  ...LOOKUP_ROUTES,
  ...EVENT_ROUTES,
  ...DEFERRED_ROUTES,
  ...GROUP_ROUTES,
  ...WORK_ROUTES,
  ...TOPIC_ROUTES,
  ...ADMIN_ROUTES,
  ...BACKUP_ROUTES,
  ...CLUSTER_ROUTES,
  ...STATUS_ROUTES,
  ...METRICS_ROUTES,
  ...OPENAPI_ROUTES,
  ...CONSOLE_ROUTES,
];
