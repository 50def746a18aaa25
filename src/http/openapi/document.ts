/** The OpenAPI document, made from the table that the server routes and validates by. */
import { FRAME_TYPE } from "../../client/frame.ts";
import { VERSION } from "../../runtime/version.ts";
import type { Route } from "../route.ts";
import { problem } from "../schemas.ts";
import { allowingNulls, jsonSchemaOf, namedSchemas } from "./json-schema.ts";
import { headerParameter, parametersOf } from "./parameters.ts";

const JSON_TYPE = "application/json";
/** Generators know bytes only by this name and schema, and leave out a route whose body has no type that they know. */
const BYTES = { "application/octet-stream": { schema: { type: "string", format: "binary" } } };

const PROBLEMS: readonly [
  status: number,
  name: string,
  description: string,
  applies: (route: Route) => unknown,
][] = [
  [400, "BadRequest", "The request is malformed, or a value is not allowed.", () => true],
  [401, "Unauthorized", "The token is missing or unknown.", (route) => route.right !== "none"],
  [
    403,
    "Forbidden",
    "The token lacks the right, topic or group, or the Origin or Host is foreign.",
    () => true,
  ],
  [404, "NotFound", "What the request names does not exist.", (route) => route.params],
  [
    409,
    "Conflict",
    "The request contradicts an earlier one.",
    (route) => route.params && route.method !== "GET",
  ],
  [410, "Gone", "The offset has expired. minOffset is the oldest that is left.", () => false],
  [413, "TooLarge", "The request is over a limit.", (route) => route.body],
  [429, "Overloaded", "Too much is under way.", (route) => route.method !== "GET"],
  [500, "Failed", "The broker or its disk failed.", () => true],
  [
    503,
    "Unavailable",
    "The broker is stopping or read-only, or a shard lacks its leader, its copies or ZooKeeper. After outcome_unknown, a write may be stored.",
    () => true,
  ],
  [507, "Full", "The store or a quota is full.", (route) => route.method !== "GET"],
];

const RETRY_AFTER = {
  "Retry-After": { description: "Seconds to wait.", required: true, schema: { type: "integer" } },
};

export function openApiDocument(allRoutes: readonly Route[]): object {
  const paths = Array.from(
    Map.groupBy(allRoutes, (route) => route.path),
    ([path, routes]) => [
      path,
      Object.fromEntries(routes.map((each) => [each.method.toLowerCase(), operationOf(each)])),
    ],
  );
  const content = { "application/problem+json": { schema: jsonSchemaOf(problem) } };
  const problems = PROBLEMS.map(([status, name, description]) => [
    name,
    { description, headers: status === 429 ? RETRY_AFTER : undefined, content },
  ]);
  return {
    openapi: "3.1.0",
    info: {
      title: "keelmq",
      version: VERSION,
      description:
        "A duration is 250ms, 30s, 5m, 1h30m, 7d, 2w, 1y or milliseconds. A time is ISO 8601 with a zone, or epoch " +
        "milliseconds. Answers give both as milliseconds.",
    },
    // Relative to this document, so that it holds behind a proxy and in an app that mounts the routes.
    servers: [{ url: "./" }],
    paths: Object.fromEntries(paths),
    components: {
      schemas: namedSchemas(),
      responses: Object.fromEntries(problems),
      securitySchemes: {
        token: { type: "http", scheme: "bearer", description: "Needed if the broker was given any tokens." },
      },
    },
  };
}

function operationOf(route: Route): object {
  const { repeats, problems = [] } = route;
  const headers = Object.entries(route.headers ?? {}).map(([name, meaning]) =>
    headerParameter(name, meaning),
  );
  const content = answerContentOf(route);
  const refusals = PROBLEMS.filter(([status, , , applies]) => applies(route) || problems.includes(status));
  return {
    operationId: operationIdOf(route),
    summary: route.summary,
    security: route.right === "none" ? [] : [{ token: [route.right] }],
    parameters: [...parametersOf("path", route.params), ...parametersOf("query", route.query), ...headers],
    requestBody: requestBodyOf(route),
    responses: {
      [route.status]: { description: route.status === 201 ? "Stored." : "Done.", content },
      ...(repeats && { 200: { description: "Stored before; this is the first answer.", content } }),
      ...Object.fromEntries(
        refusals.map(([status, name]) => [status, { $ref: `#/components/responses/${name}` }]),
      ),
    },
  };
}

/** The other types that a route takes are only described, since a generator warns of each that it does not know. */
function requestBodyOf({ body, takesFrame }: Route): object | undefined {
  if (!body) return undefined;
  const limit = `At most ${body.limitBytes} bytes.`;
  if (body.mediaType !== JSON_TYPE) {
    return { description: `${limit} Any other Content-Type will do too.`, required: false, content: BYTES };
  }
  return {
    description: takesFrame ? `${limit} It can also be a frame, as ${FRAME_TYPE}.` : limit,
    required: body.schema.type !== "optional",
    content: { [JSON_TYPE]: { schema: allowingNulls(jsonSchemaOf(body.schema)) } },
  };
}

/** In OpenAPI 3.1, a media type with no schema is raw bytes. */
function answerContentOf({ produces = JSON_TYPE, response, alsoGives = [] }: Route): object {
  if (response.type === "instance") return { [produces]: {}, ...BYTES };
  return {
    [produces]: { schema: jsonSchemaOf(response) },
    ...Object.fromEntries(alsoGives.map((type) => [type, {}])),
  };
}

/** `GET /v1/topics/{topic}/groups` is `getTopicGroups`. */
function operationIdOf({ method, path }: Route): string {
  const words = path
    .replace("/v1", "")
    .replace(/s?\/\{\w+\}/g, "")
    .match(/[a-z\d]+/gi) ?? ["console"];
  return method.toLowerCase() + words.map((word) => word.charAt(0).toUpperCase() + word.slice(1)).join("");
}
