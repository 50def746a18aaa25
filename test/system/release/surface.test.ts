/** Every name that a program or a script could have used with a release is still there. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { PATIENT, scratchDir, serve } from "../../support/server.ts";
import { commandsOf, methodsOf } from "./names.ts";
import { builtReleases, today } from "./releases.ts";

/** From the source, since types leave no trace in a loaded module. */
function exportedNames(path) {
  const source = readFileSync(path, "utf8");
  const all = (pattern) => [...source.matchAll(pattern)].map(([, found]) => found);
  return [
    ...all(/^export (?:async |abstract )?(?:interface|type|class|function\*?|const) (\w+)/gm),
    ...all(/^export (?:type )?\{([^}]*)\}/gm).flatMap((list) => list.match(/\w+(?=\s*(,|$))/g)),
    ...all(/^export (?:type )?\* from "(.*)"/gm).flatMap((file) => exportedNames(join(dirname(path), file))),
  ];
}

async function exportsOf(version) {
  const names = [...Object.keys(version.manifest.exports), ...Object.keys(version.manifest.bin)];
  for (const entry of version.entries) {
    names.push(...exportedNames(version.sourceOf(entry)).map((name) => `${entry} ${name}`));
    for (const [name, value] of Object.entries(await version.load(entry))) {
      const statics = Object.getOwnPropertyNames(value).map((member) => `static ${member}`);
      const members = [typeof value, ...statics, ...methodsOf(value.prototype)];
      names.push(...members.map((member) => `${entry} ${name}: ${member}`));
    }
  }
  return names;
}

async function flagsOf(version) {
  return (await commandsOf(version)).flatMap(({ name, help }) => [
    name,
    ...[...help.matchAll(/^ {2}(?:-\w, )?(--[\w-]+)( <)?/gm)].map(
      ([, flag, takesValue]) => `${name} ${flag}${takesValue ? " VALUE" : ""}`,
    ),
    ...[...help.matchAll(/env:\s+(KEELMQ_\w+)/g)].map(([, variable]) => `${name} ${variable}`),
  ]);
}

/** Each route with its parameters, the members of its bodies, and the metrics that one of them gives. */
async function routesOf(version) {
  using dir = scratchDir();
  await using server = await serve(["--dir", dir.path], version);
  const document = await (await fetch(`${server.url}/openapi.json`)).json();
  const membersOf = (node, path) => {
    if (typeof node !== "object" || node === null) return [];
    if (node.$ref)
      return membersOf(
        node.$ref
          .split("/")
          .slice(1)
          .reduce((at, key) => at[key], document),
        path,
      );
    const { properties = {}, ...rest } = node;
    return [
      ...Object.entries(properties).flatMap(([name, each]) => [
        `${path}.${name}`,
        ...membersOf(each, `${path}.${name}`),
      ]),
      ...Object.values(rest).flatMap((each) => membersOf(each, path)),
    ];
  };
  const routes = Object.entries(document.paths).flatMap(([path, methods]) =>
    Object.entries(methods).flatMap(([method, { parameters = [], requestBody, responses }]) =>
      [
        "exists",
        ...parameters.map((parameter) => `${parameter.in} ${parameter.name}`),
        ...membersOf(requestBody, "request"),
        ...Object.entries(responses).flatMap(([status, response]) => [
          status,
          ...membersOf(response, status),
        ]),
      ].map((name) => `${method} ${path}: ${name}`),
    ),
  );
  const metrics = await (await fetch(`${server.url}/metrics`)).text();
  return [...routes, ...metrics.match(/^# TYPE keelmq_.*/gm)];
}

const missingFrom = (names, released) => [...new Set(released).difference(new Set(names))];

for (const release of builtReleases()) {
  for (const [kind, namesOf, samples] of [
    ["export", exportsOf, [". open: function", "./client GroupInfo", "./store MappedFile: reserve"]],
    [
      "command, flag and variable",
      flagsOf,
      ["keelmq cluster force --lose-writes", "keelmq serve KEELMQ_PORT"],
    ],
    ["route", routesOf, ["get /v1/status: 200.held.delayed", "get /v1/topics: query prefix"]],
  ]) {
    test(`every ${kind} of ${release.name} still exists`, PATIENT, async () => {
      const [released, current] = await Promise.all([release, today].map(namesOf));
      assert.deepEqual(missingFrom(current, released), []);
      const without = current.filter((name) => !samples.includes(name));
      assert.deepEqual(missingFrom(without, released).sort(), samples.toSorted(), "a loss would be noticed");
    });
  }

  test(`every method of ${release.name} is still there, from open and from connect`, async () => {
    using dir = scratchDir();
    const { open, connect } = await today.load(".");
    await using embedded = await open(dir.path, { port: 0, reuse: true });
    await using released = (await release.load("./client")).connect(embedded.url);
    await using remote = connect(embedded.url);
    assert.ok(methodsOf(released).includes("forceLeader"));
    for (const mq of [embedded, remote])
      assert.deepEqual(
        methodsOf(released).filter((name) => typeof mq[name] !== "function"),
        [],
      );
  });
}
