/**
 * Runs tests on both runtimes and ends with their count.
 *
 *   npm test                   every test that needs only npm
 *   npm test -- test/store     those under these paths
 *   npm test -- --extended     the suites that need more, as .ci/run does
 */
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative, resolve } from "node:path";
import process from "node:process";
import { type Command, filesUnder, ROOT, RUNTIMES, type Runtime, tool } from "./project.ts";
import { type Tally, tallyReport } from "./tally.ts";

/** What needs more than npm; the first match counts. Those that start Java, or each runtime, run once. */
const EXTENDED: Readonly<Record<string, readonly Runtime[]>> = {
  "test/rocketmq/jvm.test.ts": ["bun"],
  "test/rocketmq/broker-jvm.test.ts": ["bun"],
  "test/rocketmq/": RUNTIMES,
  "test/clients/": ["bun"],
  "test/privileged/": RUNTIMES,
  "test/package/": ["bun"],
  "test/browser/": ["bun"],
  "test/tools/": ["bun"],
};

const TEST_TIMEOUT_MS = 120_000;
const RUN_TIMEOUT_MS = 600_000;

function extendedRuntimes(file: string): readonly Runtime[] | undefined {
  return Object.entries(EXTENDED).find(([folder]) => file.startsWith(folder))?.[1];
}

function select(args: readonly string[]): string[] {
  const all = filesUnder(ROOT, "test").filter((file) => file.endsWith(".test.ts"));
  if (args.length === 0) return all.filter((file) => !extendedRuntimes(file));
  return args.flatMap((arg) => {
    const prefix = relative(ROOT, resolve(arg));
    const files = all.filter((file) =>
      arg === "--extended" ? extendedRuntimes(file) : file.startsWith(prefix),
    );
    if (files.length > 0) return files;
    console.error(`No test file matches ${arg}; give a path under test/, or --extended`);
    return process.exit(2);
  });
}

function testCommand(runtime: Runtime, report: string): Command {
  return runtime === "bun"
    ? [
        tool("bun"),
        "test",
        `--timeout=${TEST_TIMEOUT_MS}`,
        "--reporter=junit",
        `--reporter-outfile=${report}`,
      ]
    : [tool("deno"), "test", "-A", "--no-check", `--junit-path=${report}`];
}

function runTests(runtime: Runtime, files: readonly string[]): Tally {
  const folder = mkdtempSync(join(tmpdir(), "keelmq-report-"));
  const report = join(folder, "junit.xml");
  const [program, ...args] = testCommand(runtime, report);
  const { status, signal, error } = spawnSync(program, [...args, ...files.map((file) => `./${file}`)], {
    cwd: ROOT,
    env: { ...process.env, DENO_NO_UPDATE_CHECK: "1" },
    stdio: ["ignore", "inherit", "inherit"],
    timeout: RUN_TIMEOUT_MS,
    killSignal: "SIGKILL",
  });
  if (status === null) console.error(`The tests on ${runtime} did not finish: ${error?.message ?? signal}`);
  const tally = tallyReport(existsSync(report) ? readFileSync(report, "utf8") : "", status);
  rmSync(folder, { recursive: true });
  return tally;
}

const selected = [...new Set(select(process.argv.slice(2)))];
let passed = 0;
let failed = 0;
for (const runtime of RUNTIMES) {
  const files = selected.filter((file) => (extendedRuntimes(file) ?? RUNTIMES).includes(runtime));
  if (files.length === 0) continue;
  const tally = runTests(runtime, files);
  passed += tally.passed;
  failed += tally.failed;
}
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed > 0 || passed === 0 ? 1 : 0;
