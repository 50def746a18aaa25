/**
 * Runs tests on both runtimes and ends with their count. Each file is a process, and several run at once,
 * so a test must take its own folders, mounts and ports.
 *
 *   npm test                   the tests that need only npm, but for the longest; the slow ones only on Bun
 *   npm test -- test/store     those under these paths
 *   npm test -- --extended     all the others, as .ci/run does
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative, resolve } from "node:path";
import process from "node:process";
import { type Command, filesUnder, ROOT, RUNTIMES, type Runtime, tool } from "./project.ts";
import { type Tally, tallyReport } from "./tally.ts";

/** The suites that need more than npm, such as Java or root, and the two longest simulations. */
const EXTENDED: readonly string[] = [
  "test/system/",
  "test/simulation/limits",
  "test/simulation/archive-steps",
];

/** These run on Deno only with the extended suites, which keeps `npm test` short. */
const SLOW_ON_DENO: readonly string[] = [
  "test/access/",
  "test/api/",
  "test/broker/",
  "test/cli/",
  "test/examples/",
  "test/http/",
  "test/manual/",
  "test/rocketmq/",
  "test/server/open",
  "test/simulation/",
  "test/sqs/",
  "test/store/archive/",
  "test/store/backup/",
  "test/store/offline/",
  "test/store/recovery/",
  "test/store/retention/",
];

const COMMANDS_ONLY = "It tests commands of the executable, which is built on Bun";
const SIMULATED =
  "Its disk and its clock are simulated, and simulation.test.ts runs its workloads on Deno too";

/** Every file runs on both runtimes but these, and each run prints their reason. The first match counts. */
const WHY_NOT_ON_DENO: Readonly<Record<string, string | undefined>> = {
  "test/simulation/limits.test.ts": SIMULATED,
  "test/simulation/moves.test.ts": SIMULATED,
  "test/simulation/archive-steps.test.ts": SIMULATED,
  "test/cluster/decisions.test.ts": "It searches the states of pure functions, which call no runtime",
  "test/cli/jobs.test.ts": COMMANDS_ONLY,
  "test/cli/operating.test.ts": COMMANDS_ONLY,
  "test/cli/topics.test.ts": COMMANDS_ONLY,
  "test/system/privileged/many-topics.test.ts":
    "It is slow, and the limits that it checks are the store's own",
  "test/system/rocketmq-stores/import.test.ts": undefined,
  "test/system/rocketmq-stores/": "It is slow, and import.test.ts opens RocketMQ's stores on Deno",
  "test/system/rocketmq-clients/": "It tests the executable, which is built on Bun, with RocketMQ's clients",
  "test/system/sqs/": "It tests the executable, which is built on Bun, with AWS's clients",
  "test/system/package/": "It starts the installed package on each runtime itself",
  "test/system/release/": "It builds the last release, and compares the two versions on Bun",
  "test/system/browser/": "The page runs in Chromium, and one test shows that Deno serves the same page",
  "test/system/tools/": "It has other tools check the metrics and the routes, which both runtimes share",
  "test/system/cluster/zookeeper.test.ts": undefined,
  "test/system/cluster/member.test.ts": undefined,
  "test/system/cluster/": "It is slow, and the member, failover and peer-calls tests run brokers on Deno",
};

/** These start first, in this order, so that no long file is left to run alone at the end. */
const SLOWEST: readonly string[] = [
  "test/system/rocketmq-clients/",
  "test/system/rocketmq-stores/broker-jvm",
  "test/system/rocketmq-stores/jvm",
  "test/system/cluster/",
  "test/system/sqs/",
  "test/system/release/",
  "test/system/package/",
  "test/system/browser/",
  "test/system/tools/schemathesis",
  "test/system/privileged/",
  "test/store/offline/repair",
  "test/server/open",
  "test/store/recovery/",
  "test/simulation/",
  "test/store/retention/",
  "test/access/",
  "test/store/backup/",
  "test/examples/",
  "test/manual/",
  "test/cli/",
];

/** More than two cores can run, since a test mostly waits for a disk or a timer. Java's processes mostly do not. */
const FILES_AT_ONCE = process.argv.includes("--extended") ? 4 : 5;
const TEST_TIMEOUT_MS = 120_000;
const FILE_TIMEOUT_MS = 600_000;

interface Job {
  readonly file: string;
  readonly runtime: Runtime;
}

function isRun({ file, runtime }: Job): boolean {
  const reason = Object.entries(WHY_NOT_ON_DENO).find(([prefix]) => file.startsWith(prefix))?.[1];
  if (runtime !== "deno" || reason === undefined) return true;
  console.log(`Not run on Deno: ${file}. ${reason}.`);
  return false;
}

function jobsUnder(path: string): Job[] {
  const prefix = relative(ROOT, resolve(path));
  const files = filesUnder(ROOT, "test").filter(
    (file) => file.startsWith(prefix) && file.endsWith(".test.ts"),
  );
  if (files.length > 0) return files.flatMap((file) => RUNTIMES.map((runtime) => ({ file, runtime })));
  console.error(`No test file matches ${path}; give a path under test/, or --extended`);
  return process.exit(2);
}

function isExtended({ file, runtime }: Job): boolean {
  return (
    EXTENDED.some((prefix) => file.startsWith(prefix)) ||
    (runtime === "deno" && SLOW_ON_DENO.some((prefix) => file.startsWith(prefix)))
  );
}

function select(args: readonly string[]): Job[] {
  const all = jobsUnder(join(ROOT, "test"));
  if (args.length > 0)
    return args.flatMap((arg) => (arg === "--extended" ? all.filter(isExtended) : jobsUnder(arg)));
  console.log(`Left to --extended: ${EXTENDED.join(", ")}, and on Deno ${SLOW_ON_DENO.join(", ")}.`);
  return all.filter((job) => !isExtended(job));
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

/** Output goes to a file: it stays in order, and a process that a test leaves behind holds no pipe open. */
async function runFile({ file, runtime }: Job): Promise<Tally> {
  const folder = mkdtempSync(join(tmpdir(), "keelmq-report-"));
  const [report, output] = [join(folder, "junit.xml"), join(folder, "output")];
  const descriptor = openSync(output, "a");
  const [program, ...args] = testCommand(runtime, report);
  const startMs = performance.now();
  const child = spawn(program, [...args, `./${file}`], {
    cwd: ROOT,
    env: { ...process.env, DENO_NO_UPDATE_CHECK: "1" },
    stdio: ["ignore", descriptor, descriptor],
    timeout: FILE_TIMEOUT_MS,
    killSignal: "SIGKILL",
  });
  const [status, signal] = await once(child, "exit");
  closeSync(descriptor);
  const tally = tallyReport(existsSync(report) ? readFileSync(report, "utf8") : "", status);
  const seconds = ((performance.now() - startMs) / 1000).toFixed(1);
  const outcome = signal ? `FAILED, ended by ${signal}` : tally.failed > 0 ? "FAILED" : "ok";
  console.log(`-- ${file} on ${runtime}: ${outcome}, ${seconds} s\n${readFileSync(output, "utf8").trim()}\n`);
  rmSync(folder, { recursive: true });
  return tally;
}

function slowness(file: string): number {
  const rank = SLOWEST.findIndex((prefix) => file.startsWith(prefix));
  return rank === -1 ? 0 : SLOWEST.length - rank;
}

const waiting = select(process.argv.slice(2))
  .filter(isRun)
  .sort((a, b) => slowness(b.file) - slowness(a.file));
const results: (Job & Tally)[] = [];
await Promise.all(
  Array.from({ length: FILES_AT_ONCE }, async () => {
    for (let job = waiting.shift(); job; job = waiting.shift())
      results.push({ ...job, ...(await runFile(job)) });
  }),
);

for (const { file, runtime, failed } of results) if (failed > 0) console.log(`FAILED: ${file} on ${runtime}`);
const passed = results.reduce((sum, result) => sum + result.passed, 0);
const failed = results.reduce((sum, result) => sum + result.failed, 0);
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed > 0 || passed === 0 ? 1 : 0;
