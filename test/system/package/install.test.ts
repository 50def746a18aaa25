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
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";
import { filesUnder, ROOT, RUNTIMES, run, scriptCommand, tool } from "../../../scripts/project.ts";
import { freePort, untilHealthy } from "../../../scripts/serving.ts";
import { KeyedPool } from "../../../src/runtime/keyed-pool.ts";
import { VERSION } from "../../../src/runtime/version.ts";

const scratch = mkdtempSync(join(tmpdir(), "keelmq-package-"));
after(() => rmSync(scratch, { recursive: true }));

/** Where npm is told to install from. */
const SOURCES = {
  tarball() {
    run(["npm", "pack", "--pack-destination", scratch]);
    return join(scratch, `keelmq-${VERSION}.tgz`);
  },
  // A repository of its own, so that what is not yet committed is tested too.
  git() {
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
    return `git+file://${repository}`;
  },
};

const projects = new KeyedPool((source) => {
  const project = join(scratch, source);
  cpSync(join(import.meta.dirname, "consumer"), project, { recursive: true });
  writeFileSync(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }));
  run(["npm", "install", "--no-audit", "--no-fund", "--prefer-offline", SOURCES[source]()], project);
  return project;
});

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

for (const source of Object.keys(SOURCES)) {
  for (const runtime of RUNTIMES) {
    test(`from ${source}, on ${runtime}: real files come back identical after kill -9`, async () => {
      const project = projects.getOrCreate(source);
      const [sent, data, fetched] = ["sent", "data", "fetched"].map((name) =>
        join(project, `${name}-${runtime}`),
      );
      const store = scriptCommand(runtime, "main-job.js", "store", data, ...realFiles(sent));
      const [segments] = await whileRunning(store, project, (child) => once(child.stdout, "data"));
      assert.ok(Number(segments.toString()) > 2, `${segments} segments`);
      run(scriptCommand(runtime, "main-job.js", "fetch", data, fetched), project, 30_000);
      assert.deepEqual(contents(fetched), contents(sent));
    });

    test(`from ${source}, on ${runtime}: every entry point loads`, () => {
      const names = JSON.parse(run(scriptCommand(runtime, "exports.js"), projects.getOrCreate(source)));
      const expected = {
        keelmq: ["open"],
        "keelmq/client": ["connect"],
        "keelmq/http": ["createApp"],
        "keelmq/store": ["MappedFile", "MappedFileQueue"],
      };
      for (const [entry, wanted] of Object.entries(expected)) {
        for (const name of wanted) assert.ok(names[entry].includes(name), `${entry} exports ${name}`);
      }
    });

    test(`from ${source}, on ${runtime}: the command serves a client on Node`, async () => {
      const project = projects.getOrCreate(source);
      const port = await freePort();
      const url = `http://127.0.0.1:${port}`;
      const bin = runtime === "deno" ? "npm:keelmq" : "node_modules/.bin/keelmq";
      const serve = scriptCommand(
        runtime,
        bin,
        "serve",
        "--dir",
        `served-${runtime}`,
        "--port",
        String(port),
      );
      const printed = await whileRunning(serve, project, async (child) => {
        await untilHealthy(url, child);
        assert.match(await (await fetch(url)).text(), /<title>keelmq<\/title>/);
        return run(["node", "client.js", url], project, 30_000);
      });
      assert.deepEqual(JSON.parse(printed), [{ total: 42 }, [0, 255], "invalid_name"]);
    });
  }

  test(`from ${source}: the command starts by its own name`, () => {
    const command = [
      "env",
      `PATH=${join(ROOT, "node_modules", ".bin")}`,
      "node_modules/.bin/keelmq",
      "--version",
    ];
    assert.ok(run(command, projects.getOrCreate(source)).includes(VERSION));
  });

  test(`from ${source}: a program type-checks with no other types installed, and no skipLibCheck`, () => {
    const project = projects.getOrCreate(source);
    const compilerOptions = { strict: true, noEmit: true, target: "ESNext", module: "NodeNext", types: [] };
    writeFileSync(join(project, "tsconfig.json"), JSON.stringify({ compilerOptions, files: ["typed.ts"] }));
    assert.equal(run([tool("tsc")], project), "");
  });
}
