import * as v from "valibot";
import { Answer } from "../answer.ts";
import { type Route, route } from "../route.ts";

/** The document describes this route too, so the list of routes is asked for only when it is complete. */
export function openApiRoute(allRoutes: () => readonly Route[]): Route<"openApi"> {
  let document: Promise<string> | undefined;
  return route("openApi", {
    summary: "Describe this API in OpenAPI 3.1",
    response: v.looseObject({ openapi: v.string() }),
    async handle() {
      // Made by the first request, so that a start does not pay for it.
      document ??= import("../openapi/document.ts").then((module) =>
        JSON.stringify(module.openApiDocument(allRoutes())),
      );
      return new Answer(await document, { "content-type": "application/json" });
    },
  });
}
