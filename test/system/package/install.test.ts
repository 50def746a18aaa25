import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import process from "node:process";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";
import { filesUnder, ROOT, RUNTIMES, run, scriptCommand, tool } from "../../../scripts/project.ts";
import { freePort, untilHealthy } from "../../../scripts/serving.ts";
import { KeyedPool } from "../../../src/runtime/keyed-pool.ts";
import { VERSION } from "../../../src/runtime/version.ts";
import { launch, startServer } from "../../support/server.ts";

const scratch = mkdtempSync(join(tmpdir(), "keelmq-package-"));
after(() => rmSync(scratch, { recursive: true }));

const SLOW = { timeout: 300_000 };
const TARBALL = `keelmq-${VERSION}.tgz`;
/** Older than the one that keelmq is built with. A project that installs from git has none of its own, and gets the newest. */
const OWN_HONO = "4.6.0";
/** What serving.js prints. */
const SERVED = { body: "hello", console: true, "/metrics": 200, "/openapi.json": 200 };

/** Each is made once. */
const sources = new KeyedPool((kind) => {
  if (kind === "tarball") {
    run(["npm", "pack", "--pack-destination", scratch]);
    return join(scratch, TARBALL);
  }
  // A repository of its own, so that what is not yet committed is tested too.
  const repository = join(scratch, "repository");
  const files = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]).split("\0");
  for (const file of files) {
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(repository, file));
  }
  const git = [
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@example.com",
    "-c",
    "commit.gpgsign=false",
  ];
  for (const args of [["init"], ["add", "."], ["commit", "-m", "Test"]]) run([...git, ...args], repository);
  return `file://${repository}`;
});

const read = (page) => readFileSync(join(ROOT, page), "utf8");

/** The line of a page that starts so, as a command. */
function documented(page, start, ...variables) {
  const line = read(page)
    .split("\n")
    .find((each) => each.startsWith(start));
  assert.ok(line, `${page} has no command that starts with ${start}`);
  const path = `PATH=${join(ROOT, "node_modules", ".bin")}:${process.env.PATH}`;
  return ["env", path, "npm_config_prefer_offline=true", ...variables, "sh", "-c", `exec ${line}`];
}

function newProject(name, dependencies = {}) {
  const project = join(scratch, name.replaceAll(" ", "-"));
  cpSync(join(import.meta.dirname, "consumer"), project, { recursive: true });
  writeFileSync(
    join(project, "package.json"),
    JSON.stringify({ private: true, type: "module", dependencies }),
  );
  writeFileSync(join(project, "app.ts"), /^```ts\n([^`]*)/m.exec(read("README.md"))[1]);
  return project;
}

/** Projects that have installed keelmq as the manual says, such as "bun add from git". */
const projects = new KeyedPool((way) => {
  const [installer, source] = way.split(" from ");
  const project = newProject(way, source === "tarball" ? { hono: OWN_HONO } : {});
  if (source === "git") {
    run(documented("README.md", installer, `REPOSITORY=${sources.getOrCreate("git")}`), project);
  } else {
    cpSync(sources.getOrCreate("tarball"), join(project, TARBALL));
    run(documented("docs/library.md", installer), project);
  }
  return project;
});

const INSTALLERS = { bun: "bun add", deno: "npm install" };
const installedFor = (runtime, source = "tarball") =>
  projects.getOrCreate(`${INSTALLERS[runtime]} from ${source}`);

/** The project's own source as text, and compressed as binary. */
function realFiles(folder) {
  mkdirSync(folder);
  const sources = filesUnder(ROOT, "src").filter((file) => file.endsWith(".ts"));
  return sources.flatMap((source, index) => {
    const text = readFileSync(join(ROOT, source));
    const path = join(folder, `${index}-${basename(source)}`);
    writeFileSync(path, text);
    writeFileSync(`${path}.gz`, gzipSync(text));
    return [path, `${path}.gz`];
  });
}

function contents(folder) {
  return new Map(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
}

/** Starts a program, and kills it with SIGKILL once `use` has settled. */
async function whileRunning([program, ...args], cwd, use) {
  const child = spawn(program, args, { cwd, stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(child, "close");
  try {
    return await Promise.race([use(child), closed.then(() => assert.fail(`${args.join(" ")} ended early`))]);
  } finally {
    child.kill("SIGKILL");
    await closed;
  }
}

for (const runtime of RUNTIMES) {
  for (const source of ["tarball", "git"]) {
    test(
      `from ${source}, on ${runtime}: the README's program runs by the README's command`,
      SLOW,
      async () => {
        const [program, ...args] = documented("README.md", runtime === "bun" ? "bun app" : "deno run");
        await using app = launch(args, {
          command: [program],
          cwd: installedFor(runtime, source),
          env: { NO_COLOR: "1" },
        });
        await app.printed(/total: 42/);
        assert.equal(app.output.stderr, "");
      },
    );

    test(`from ${source}, on ${runtime}: the command starts by its own name`, () => {
      const command = [
        "env",
        `PATH=${join(ROOT, "node_modules", ".bin")}`,
        "node_modules/.bin/keelmq",
        "--version",
      ];
      assert.ok(run(command, installedFor(runtime, source)).includes(VERSION));
    });

    test(`from ${source}, on ${runtime}: a program type-checks with no other types installed, and no skipLibCheck`, () => {
      const project = installedFor(runtime, source);
      const compilerOptions = { strict: true, noEmit: true, target: "ESNext", module: "NodeNext", types: [] };
      writeFileSync(
        join(project, "tsconfig.json"),
        JSON.stringify({ compilerOptions, files: ["typed.ts", "mounted.ts", "tested.ts"] }),
      );
      assert.equal(run([tool("tsc")], project), "");
    });
  }

  test(`on ${runtime}: real files come back identical after kill -9`, async () => {
    const project = installedFor(runtime);
    const [sent, data, fetched] = ["sent", "data", "fetched"].map((name) =>
      join(project, `${name}-${runtime}`),
    );
    const store = scriptCommand(runtime, "main-job.js", "store", data, ...realFiles(sent));
    const [segments] = await whileRunning(store, project, (child) => once(child.stdout, "data"));
    assert.ok(Number(segments.toString()) > 2, `${segments} segments`);
    run(scriptCommand(runtime, "main-job.js", "fetch", data, fetched), project, 30_000);
    assert.deepEqual(contents(fetched), contents(sent));
  });

  test(`on ${runtime}: every entry point loads`, () => {
    const names = JSON.parse(run(scriptCommand(runtime, "exports.js"), installedFor(runtime)));
    const expected = {
      keelmq: ["open"],
      "keelmq/client": ["connect"],
      "keelmq/http": ["createApp"],
      "keelmq/store": ["MappedFile", "MappedFileQueue"],
      "keelmq/testing": ["testBroker"],
    };
    for (const [entry, wanted] of Object.entries(expected)) {
      for (const name of wanted) assert.ok(names[entry].includes(name), `${entry} exports ${name}`);
    }
  });

  test(`on ${runtime}: the command serves a client on Node`, async () => {
    const project = installedFor(runtime);
    const port = await freePort();
    const url = `http://127.0.0.1:${port}`;
    const bin = runtime === "deno" ? "npm:keelmq" : "node_modules/.bin/keelmq";
    const serve = scriptCommand(runtime, bin, "serve", "--dir", `served-${runtime}`, "--port", String(port));
    const printed = await whileRunning(serve, project, async (child) => {
      await untilHealthy(url, child);
      assert.match(await (await fetch(url)).text(), /<title>keelmq<\/title>/);
      return run(["node", "client.js", url], project, 30_000);
    });
    assert.deepEqual(JSON.parse(printed), [{ total: 42 }, [0, 255], "invalid_name"]);
  });

  test(`on ${runtime}: a test broker moves its clock, and is of the same copy of the library`, () => {
    const printed = run(scriptCommand(runtime, "tested.ts"), installedFor(runtime), 30_000);
    assert.deepEqual(JSON.parse(printed), { days: [3, 4], isSameCopy: true });
  });

  test(`on ${runtime}: the routes mount in the program's own Hono, which is of another version`, () => {
    assert.equal(run(scriptCommand(runtime, "mounted.ts"), installedFor(runtime), 30_000), "201\n");
  });
}

test("on Deno, serving needs only the network besides", () => {
  const permissions = ["--allow-ffi", "--allow-read=.", "--allow-write=.", "--allow-net=127.0.0.1"];
  const printed = run([tool("deno"), "run", ...permissions, "serving.js"], installedFor("deno"), 30_000);
  assert.deepEqual(JSON.parse(printed), SERVED);
});

test("from git without --trust, an import and the command say how to build the package", SLOW, () => {
  const project = newProject("untrusted");
  run([tool("bun"), "add", `git+${sources.getOrCreate("git")}`], project);
  for (const script of ["app.ts", "client.js", "mounted.ts", "node_modules/.bin/keelmq"]) {
    assert.throws(() => run([tool("bun"), script], project, 30_000), /error: .*run `bun pm trust keelmq`/);
  }
  run([tool("bun"), "pm", "trust", "keelmq"], project);
  assert.deepEqual(JSON.parse(run([tool("bun"), "serving.js"], project, 30_000)), SERVED);
});

for (const flags of [["--target=bun"], ["--target=bun", "--minify"], ["--compile", "--minify"]]) {
  test(`bun build ${flags.join(" ")} gives a program that needs no other file`, () => {
    const folder = mkdtempSync(join(scratch, "bundle-"));
    const isCompiled = flags.includes("--compile");
    const app = join(folder, isCompiled ? "app" : "app.js");
    run([tool("bun"), "build", ...flags, `--outfile=${app}`, "serving.js"], installedFor("bun"));
    const printed = run(isCompiled ? [app] : [tool("bun"), "--no-install", app], folder, 30_000);
    assert.deepEqual(JSON.parse(printed), SERVED);
  });
}

test("on Node, the broker's entry points say what runs where", () => {
  for (const entry of ["keelmq", "keelmq/store", "keelmq/testing"]) {
    const command = ["node", "--input-type=module", "--eval", `import "${entry}"`];
    assert.throws(
      () => run(command, installedFor("deno")),
      /^Error: .*needs Bun or Deno; on Node.*keelmq\/client$/m,
    );
  }
});

test("on Node, keelmq/http loads, even where zlib has no zstd", () => {
  const script = `import { createApp } from "keelmq/http"; console.log(typeof createApp)`;
  assert.match(run(["node", "--input-type=module", "--eval", script], installedFor("deno")), /^function/);
});

test("the client sends and consumes with only the globals of an edge runtime", async () => {
  const project = installedFor("bun");
  run(
    [tool("bun"), "build", "--target=browser", "--format=iife", "--outfile=edge-bundle.js", "edge.js"],
    project,
  );
  await using server = await startServer();
  await using edge = launch(["edge-runtime.js", "edge-bundle.js", server.url], {
    command: ["node"],
    cwd: project,
  });
  const { stdout, stderr } = await edge.ended;
  assert.deepEqual([stdout, stderr], ["absent: 42 0,255 late\nthrowing: 42 0,255 late\n", ""]);
});

test("under bun --hot, only the newest code's workers take jobs", async () => {
  const project = installedFor("bun");
  const file = join(project, "hot.js");
  const code = readFileSync(file, "utf8");
  await using app = launch(["--hot", "--no-clear-screen", file], { command: [tool("bun")], cwd: project });
  for (const version of [1, 2, 3]) {
    if (version > 1) writeFileSync(file, code.replace("VERSION = 1", `VERSION = ${version}`));
    const [, takers] = await app.printed(new RegExp(`version ${version} sent to (.*)\\n`));
    assert.equal(takers, `emails ${version}, orders ${version}`);
  }
});
