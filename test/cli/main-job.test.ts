import assert from "node:assert/strict";
import { copyFileSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { reportNotRun } from "../support/not-run.ts";
import {
  EXECUTABLE,
  ON_DENO,
  PATIENT,
  ROOT,
  runCommand,
  scratchDir,
  serve,
  until,
} from "../support/server.ts";

/** Source files and the lock file as text; pieces of the executable and a gzip file as binary. */
function realFiles(dir) {
  const lock = join(ROOT, "package-lock.json");
  const executable = readFileSync(EXECUTABLE);
  const pieces = Array.from({ length: 16 }, (_, n) =>
    executable.subarray(n * 2 ** 20).subarray(0, 90_000 + n),
  );
  const binaries = [...pieces, gzipSync(readFileSync(lock))].map((bytes, n) => {
    writeFileSync(join(dir, `${n}.bin`), bytes);
    return join(dir, `${n}.bin`);
  });
  const sources = readdirSync(join(ROOT, "src/runtime")).map((name) => join(ROOT, "src/runtime", name));
  return [lock, ...sources, ...binaries];
}

async function curl(...args) {
  const { code, stdout, stderr } = await runCommand(args, { command: ["curl", "-sS", "--noproxy", "*"] });
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}

async function mainJob(home, args, first, second) {
  using inputs = scratchDir();
  const files = realFiles(inputs.path);
  const options = ["--segment-size", "128KiB", ...args];
  const ids = [];
  {
    await using server = await serve(options, { command: first, cwd: home });
    for (const file of files) {
      ids.push((await curl("--data-binary", `@${file}`, `${server.url}/v1/topics/files/messages`)).id);
    }
    // Under async flush a send is answered before it is safe, and the kill could take the last one.
    await until(async () => {
      const { positions } = await curl(`${server.url}/v1/status`);
      return positions.flushed === positions.written;
    });
  } // Disposing is kill -9.

  await using server = await serve(options, { command: second, cwd: home });
  const { messages } = await curl(`${server.url}/v1/topics/files/queues/0/messages`);
  assert.deepEqual(
    messages.map(({ id }) => id),
    ids,
  );
  for (const [n, { body, bodyBase64 }] of messages.entries()) {
    const bytes = body === undefined ? Buffer.from(bodyBase64, "base64") : Buffer.from(body);
    assert.ok(bytes.equals(readFileSync(files[n])), `${files[n]} came back changed`);
  }
  assert.equal((await curl("-d", "more", `${server.url}/v1/topics/files/messages`)).offset, files.length);

  const log = join(realpathSync(home), "keelmq-data/commitlog");
  const segments = readdirSync(log).sort();
  assert.ok(segments.length >= 16);
  if (process.platform === "linux") {
    const maps = readFileSync(`/proc/${server.child.pid}/maps`, "utf8");
    for (const name of segments.slice(0, 16)) assert.match(maps, new RegExp(`s .* ${log}/${name}\n`));
  } else reportNotRun("the check that the segments are mapped", "It needs /proc");
}

for (const flush of ["sync", "async"]) {
  for (const mode of ["mapped", "buffered"]) {
    test(`the executable, moved, returns real files after kill -9: ${flush}, ${mode}`, PATIENT, async () => {
      using home = scratchDir();
      const moved = [join(home.path, "keelmq")];
      copyFileSync(EXECUTABLE, moved[0]);
      await mainJob(home.path, ["--flush", flush, "--write-mode", mode], moved, moved);
    });
  }
}

test("what serve on Deno stored, the executable returns after kill -9", PATIENT, async () => {
  using home = scratchDir();
  await mainJob(home.path, [], ON_DENO, [EXECUTABLE]);
});

test("what the executable stored, serve on Deno returns after kill -9", PATIENT, async () => {
  using home = scratchDir();
  await mainJob(home.path, [], [EXECUTABLE], ON_DENO);
});
