import * as v from "valibot";
import { route } from "../route.ts";
import { whole } from "../schemas.ts";

export const ADMIN_ROUTES = [
  route("clean", {
    summary: "Run the cleaner until nothing more is due",
    response: v.object({ deletedSegments: whole, freedBytes: whole }),
    handle: ({ mq, runLong }) => runLong(() => mq.clean()),
  }),
];
