import assert from "node:assert/strict";
import { test } from "node:test";
import { ROUTES } from "../../src/http/routes/index.ts";
import { startServer } from "../support/server.ts";

async function served() {
  await using server = await startServer();
  return await (await fetch(`${server.url}/openapi.json`)).json();
}

test("the document has every route, each with its own id and its parameters explained", async () => {
  const { paths } = await served();
  const operations = ROUTES.map((route) => paths[route.path][route.method.toLowerCase()]);
  assert.equal(new Set(operations.map((each) => each.operationId)).size, ROUTES.length);
  for (const [index, { operationId, parameters, security }] of operations.entries()) {
    const { path, right } = ROUTES[index];
    const inPath = parameters.filter((each) => each.in === "path").map((each) => `{${each.name}}`);
    assert.deepEqual(inPath, path.match(/\{\w+\}/g) ?? [], operationId);
    assert.equal(security.length === 0, right === "none", operationId);
    for (const { name, description } of parameters) assert.ok(description, `${name} of ${operationId}`);
  }
});

test("a schedule's name is not described as an archive file's", async () => {
  const { paths } = await served();
  const nameIn = (path) => paths[path].get.parameters.find(({ name }) => name === "name").description;
  assert.match(nameIn("/v1/topics/{topic}/schedules/{name}"), /schedule's name/);
  assert.match(nameIn("/v1/admin/log/archive"), /archive file/);
});

test("a send is described with its headers, its repeat and its problems", async () => {
  const { paths, components } = await served();
  const { parameters, responses } = paths["/v1/topics/{topic}/messages"].post;
  const parameter = (name) => parameters.find((each) => each.name === name);
  assert.equal(parameter("Idempotency-Key").in, "header");
  assert.equal(parameter("queue").schema.type, "integer");
  assert.equal(parameter("key").schema.type, "array");
  for (const status of [200, 201])
    assert.equal(responses[status].content["application/json"].schema.$ref, "#/components/schemas/Sent");
  assert.deepEqual(components.schemas.Sent.required, ["id", "topic", "queue", "storedAt"]);
  assert.equal(responses[507].$ref, "#/components/responses/Full");
  assert.deepEqual(Object.keys(components.responses.Full.content), ["application/problem+json"]);
});
