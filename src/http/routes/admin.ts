import * as v from "valibot";
import { type Route, route } from "../route.ts";
import { whole } from "../schemas.ts";

export const ADMIN_ROUTES: readonly Route[] = [
  route({
    method: "POST",
    path: "/v1/admin/clean",
    summary: "Run the cleaner until nothing more is due",
    right: "admin",
    status: 200,
    response: v.object({ deletedSegments: whole, freedBytes: whole }),
    handle: ({ mq, hold }) => hold(() => mq.clean()),
  }),
];
