/** Follows each page as a reader would: its fenced blocks run in order, in an empty folder, beside a broker. */
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { scriptCommand } from "../../scripts/project.ts";
import { freePort } from "../../scripts/serving.ts";
import { EXECUTABLE, launch, PATIENT, ROOT, scratchDir } from "../support/server.ts";
import { THIS_RUNTIME } from "../support/store.ts";

/** What each page's examples must print, in this order. */
const PAGES = {
  "README.md": [/"body":"hello"/, /"failed":\[\]/, /total: 42/],
  "docs/quick-start.md": [
    /"total":42/,
    /no such card/,
    /Redrove 1/,
    /{"total":7}/,
    /orders +billing( +0){5} /,
  ],
  "docs/concepts.md": [/billing 1 created/, /shipping 1 created/],
  "docs/operations.md": [/"writable":true/, /Backed up/, /Sound/, /before the backup/],
  "docs/http.md": [/"receipt"/, /"failed":\[\]/, /"groups":\[{"topic":"orders"/],
  "docs/retention.md": [/plum 2/, /pear 4/, /Erased 1/],
  "docs/tracing.md": [/send orders/, /process orders/, /"traceparent":"00-4bf9/],
  "docs/library.md": [
    /total: 42/,
    /true false true/,
    /charged/,
    /topic_not_found false/,
    /mounted: 200/,
    /0 created/,
  ],
  "docs/jobs.md": [/charged: 42/, /does not fit its schema/, /No such card/, /delayed 0/, /(ship|refund) /],
  "docs/schedules.md": [/nightly/, /unpaid/, /true/, /60000/],
  "docs/access.md": [/Sent \w+ to orders/, /hello/, /Serving at http/],
  "docs/command-line.md": [
    /attempt 1: {"total":9}/,
    /Erased 1/,
    /Imported 4/,
    /State +done/,
    /Promoted/,
    /Backed up/,
  ],
  "docs/metrics.md": [/keelmq_group_lag_messages{topic="orders",group="billing"} 1/],
  "docs/disk-format.md": [/Sent \w+ to orders/, /"commitLogOffset":\d+,"size":\d+,"topic":"orders"/],
};

const read = (path) => readFileSync(join(ROOT, path), "utf8");
const PACKAGE = JSON.parse(read("package.json"));
const ALL_PAGES = readdirSync(join(ROOT, "docs"))
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);

/** A block marked `sh install` changes the machine or builds the project, and is left to the reader. */
function examplesOf(page) {
  const blocks = read(page).matchAll(/^```(.*)\n([\s\S]*?)^```$/gm);
  return Array.from(blocks, ([, kind, code]) => ({ kind, code })).filter(({ kind }) =>
    /^(sh|ts)$/.test(kind),
  );
}

function resolveImport(name) {
  const built = name.startsWith("keelmq") && PACKAGE.exports[name.replace("keelmq", ".")].default;
  return built
    ? pathToFileURL(join(ROOT, built.replace("lib/", "").replace(/js$/, "ts"))).href
    : import.meta.resolve(name);
}

function scriptOf(page, folder, port) {
  const steps = examplesOf(page).map(({ kind, code }, index) => {
    const local = code.replaceAll("127.0.0.1:7480", `127.0.0.1:${port}`);
    if (kind === "sh") return local;
    const file = join(folder, `example-${index}.ts`);
    writeFileSync(
      file,
      local.replace(/ from "(.+)";/g, (_, name) => ` from "${resolveImport(name)}";`),
    );
    const command = scriptCommand(THIS_RUNTIME, join(ROOT, "test/manual/run-example.ts"), file);
    return command.map((word) => `'${word}'`).join(" ");
  });
  return [read("test/manual/reader.sh"), ...steps].join("\n");
}

for (const [page, expected] of Object.entries(PAGES)) {
  test(`the examples of ${page} run`, PATIENT, async () => {
    using dir = scratchDir();
    const port = await freePort();
    const env = { EXECUTABLE, NO_COLOR: "1", KEELMQ_PORT: `${port}`, KEELMQ_URL: `http://127.0.0.1:${port}` };
    await using reader = launch(["-c", scriptOf(page, dir.path, port)], {
      command: ["bash"],
      cwd: dir.path,
      env,
    });
    reader.child.stdin.end();
    const { code, stdout, stderr } = await reader.ended;
    assert.equal(code, 0, stdout + stderr);
    assert.match(stdout, new RegExp(expected.map(({ source }) => source).join("[^]*")));
  });
}

test("the README lists every page", () => {
  const rows = read("README.md").match(/^\|.*/gm).join("\n");
  assert.deepEqual(
    ALL_PAGES.filter((page) => !rows.includes(`](${page})`)),
    [],
  );
});

test("every link leads to a file, and to a heading in it", () => {
  const anchorsOf = (path) =>
    Array.from(read(path).matchAll(/^#+ (.*)/gm), ([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = ["README.md", ...ALL_PAGES].flatMap((page) =>
    Array.from(read(page).matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)/g))
      .filter(([, file, anchor]) => {
        const path = file ? join(dirname(page), file) : page;
        return !existsSync(join(ROOT, path)) || (anchor && !anchorsOf(path).includes(anchor));
      })
      .map(([link]) => `${page}: ${link}`),
  );
  assert.deepEqual(broken, []);
});
