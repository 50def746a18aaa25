import * as v from "valibot";
import { Answer } from "../answer.ts";
import { route } from "../route.ts";

const HEADERS = { "content-type": "text/plain; version=0.0.4; charset=utf-8" };

export const METRICS_ROUTES = [
  route("metrics", {
    summary: "Show metrics in Prometheus's text format",
    produces: "text/plain",
    response: v.string(),
    async handle({ mq, counts }) {
      // Loaded by the first scrape, so that a start does not pay for it.
      const { metricsOf } = await import("../metrics.ts");
      return new Answer(await metricsOf(mq, counts), HEADERS);
    },
  }),
];
