import * as v from "valibot";
import { JOB_STATES, LISTED_STATES } from "../../api/job-states.ts";
import { hasCode } from "../../runtime/errors.ts";
import { plainRoute, route } from "../route.ts";
import { digits, whole, word } from "../schemas.ts";

const optionalText = v.optional(v.string());

export const job = v.object({
  id: v.string(),
  state: v.picklist(JOB_STATES),
  attempt: whole,
  dueAt: v.optional(whole),
  worker: optionalText,
  lastError: optionalText,
  progress: v.optional(v.unknown()),
  result: v.optional(v.unknown()),
});

export const JOB_ROUTES = [
  route("job", {
    summary: "Show a job's state, waiting for its end if asked",
    query: v.strictObject({ wait: optionalText }),
    response: job,
    handle: ({ mq, params: { topic, group, id }, query: { wait }, isRerun, runLong }) =>
      wait === undefined || isRerun
        ? mq.job(topic, group, id)
        : runLong((signal) =>
            // A server that drains answers with the state as it is.
            mq.job(topic, group, id, { wait, signal }).catch((error: unknown) => {
              const isRevoked = hasCode(error, "unauthorized", "forbidden");
              if (signal.aborted && error === signal.reason && !isRevoked) return mq.job(topic, group, id);
              throw error;
            }),
          ),
  }),
  plainRoute("listJobs", {
    summary: "List a group's jobs that are in one state",
    query: v.strictObject({ state: word(LISTED_STATES), limit: v.optional(digits), cursor: optionalText }),
    response: v.object({ jobs: v.array(job), cursor: optionalText }),
  }),
  plainRoute("promote", { summary: "Run a delayed or retrying job now", response: job }),
  plainRoute("removeJob", {
    summary: "Take a job from this group, and abort it if it is running",
    response: v.object({}),
  }),
  plainRoute("workers", {
    summary: "List the workers that were lately seen",
    response: v.object({
      workers: v.array(v.object({ name: v.string(), lastSeenAt: whole, leased: whole })),
    }),
  }),
];
