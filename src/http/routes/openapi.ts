import * as v from "valibot";
import { Answer } from "../answer.ts";
import { type Route, route } from "../route.ts";

let document: Promise<string> | undefined;

export const OPENAPI_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/openapi.json",
    summary: "Describe this API in OpenAPI 3.1",
    right: "consume",
    status: 200,
    response: v.looseObject({ openapi: v.string() }),
    async handle() {
      // Made by the first request, so that a start does not pay for it.
      document ??= import("../openapi/document.ts").then((module) =>
        JSON.stringify(module.openApiDocument()),
      );
      return new Answer(await document, { "content-type": "application/json" });
    },
  }),
];
