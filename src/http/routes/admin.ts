import * as v from "valibot";
import { type Route, route } from "../route.ts";

export const ADMIN_ROUTES: readonly Route[] = [
  route({
    method: "POST",
    path: "/v1/admin/clean",
    summary: "Run the cleaner until nothing more is due",
    right: "admin",
    status: 200,
    response: v.object({ deletedSegments: v.number(), freedBytes: v.number() }),
    handle: ({ mq, hold }) => hold(() => mq.clean()),
  }),
];
