import * as v from "valibot";
import { Answer } from "../answer.ts";
import { route } from "../route.ts";

const HTML_TYPE = "text/html";

export const CONSOLE_ROUTES = [
  route("console", {
    summary: "Serve the console, which asks for a token if its data needs one",
    produces: HTML_TYPE,
    response: v.string(),
    async handle() {
      // Loaded by the first visit, so that a start does not pay for it.
      const { HTML, POLICY } = await import("../../console/page.js");
      return new Answer(HTML, {
        "content-type": `${HTML_TYPE}; charset=utf-8`,
        "content-security-policy": POLICY,
        "x-frame-options": "DENY",
        "x-content-type-options": "nosniff",
        "referrer-policy": "same-origin",
        // A page kept from before an upgrade would call an API that it does not know.
        "cache-control": "no-cache",
      });
    },
  }),
];
