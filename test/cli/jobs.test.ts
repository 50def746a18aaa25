import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "../../src/index.ts";
import { PATIENT, runCommand, scratchDir, until } from "../support/server.ts";
import { AS_SHOWN, HOSTILE, jsonLines, startWithCommands } from "./support.ts";

const limitsOf = ({ timeout, maxLeased, perKey, rate, keyRate }) => [
  timeout,
  maxLeased,
  perKey,
  rate,
  keyRate,
];
const LIMITS = "--timeout 30s --max-leased 20 --per-key 2 --rate 10/1s --key-rate 5/min".split(" ");
const AS_SET = [30_000, 20, 2, { max: 10, per: 1000 }, { max: 5, per: 60_000 }];
const AS_TEXT = "timeout 30s, max-leased 20, per-key 2, rate 10/1s, key-rate 5/1m";

test("a group's limits are set, shown, kept and taken away", PATIENT, async () => {
  await using broker = await startWithCommands();
  const { run, mq } = broker;
  assert.equal((await run("group", "t", "g")).code, 3);
  const made = await run("group", "t", "g", ...LIMITS);
  assert.match(made.stderr, /There was no group g on t/);
  assert.match(made.stdout, new RegExp(`^Limits +${AS_TEXT}$`, "m"));
  assert.match((await run("groups")).stdout, new RegExp(`LIMITS\n.* ok +${AS_TEXT}\n$`));
  await run("consume", "t", "g", "--no-follow");
  assert.deepEqual(limitsOf(await mq.group("t", "g")), AS_SET);
  const none = LIMITS.map((word) => (word.startsWith("--") ? word : "None"));
  await run("consume", "t", "g", "--no-follow", ...none);
  assert.deepEqual(limitsOf(await mq.group("t", "g")), [null, null, 1, null, null]);
});

test("a bad value names its flag and its remedy, and makes nothing", PATIENT, async () => {
  await using broker = await startWithCommands();
  for (const [line, error] of [
    ["group t g --rate 10", /--rate .*"10"; write it like 10\/1s/],
    ["group t g --rate 10/1", /--rate .*write it like/],
    ["group t g --key-rate 0/1s", /--key-rate .*1 or more/],
    ["group t g --rate 1/fortnight", /--rate .*fortnight/],
    ["consume t g --timeout 30", /--timeout .*no unit; write one, such as 30s/],
    ["group t g --lease 30", /--lease .*no unit/],
    ["job t g ID --wait 5", /--wait .*no unit/],
    ["send t x --priority 10", /--priority .*from 0 to 9/],
    ["jobs t g --state done", /--state .*choose one of delayed/],
    ["schedules put t s x", /give one of --cron and --every/],
    ["schedules put t s x --cron @daily --zone Berlin", /no time zone "Berlin"/],
  ]) {
    const { code, stderr } = await broker.run(...line.split(" "));
    assert.equal(code, 2, line);
    assert.match(stderr, error);
  }
  assert.deepEqual(await broker.mq.topics(), []);
});

test("job shows a state, and with --wait its exit code tells the end", PATIENT, async () => {
  await using broker = await startWithCommands();
  const { run, mq } = broker;
  await mq.send("t", "plain");
  await run("send", "t", "urgent", "--priority", "9");
  const [urgent, plain] = (await mq.receive("t", "g", { max: 2, worker: HOSTILE })).messages;
  assert.equal(urgent.text(), "urgent");
  assert.equal((await run("job", "t", "g", urgent.id, "--wait", "0")).code, 7);
  const early = await run("job", "t", "g", urgent.id, "--wait", "10ms");
  assert.deepEqual([early.code, early.stderr], [7, "keelmq: The job is still leased after 10ms\n"]);
  assert.ok(early.stdout.includes(`Worker    ${AS_SHOWN}\n`), early.stdout);
  assert.ok((await run("workers", "t", "g")).stdout.includes(`\n${AS_SHOWN}  2  `));

  await using waiter = broker.launch("job", "t", "g", urgent.id, "--wait", "1h");
  await until(() => !mq.services.journal.jobWatch.isIdle);
  await mq.settle("t", "g", {
    ack: [{ receipt: urgent.receipt, result: { total: 42 } }],
    dead: [{ receipt: plain.receipt, error: "declined" }],
  });
  const done = await waiter.ended;
  assert.equal(done.code, 0);
  assert.match(done.stdout, /^State +done\n.*^Result +\{"total":42\}$/ms);
  const dead = await run("job", "t", "g", plain.id, "--wait", "1h", "--json");
  assert.deepEqual([dead.code, JSON.parse(dead.stdout).lastError], [6, "declined"]);
  assert.equal((await run("job", "t", "g", plain.id)).code, 0);
  assert.equal((await run("job", "t", "g", "0".repeat(32))).code, 3);
});

test("jobs are listed by state over many pages, found, promoted and removed", PATIENT, async () => {
  await using broker = await startWithCommands();
  const { run, mq } = broker;
  await mq.putGroup("t", "g");
  const ids = (await broker.fill("t", Array(1200).fill("x"))).map(({ id }) => id);
  const { id, dueAt } = await mq.send("t", "later", { delay: "1h", keys: ["k"] });
  const listed = async (...flags) =>
    jsonLines((await run("jobs", "t", "g", "--json", ...flags)).stdout).map((job) => job.id);
  assert.deepEqual(await listed("--limit", "1100"), ids.slice(0, 1100));
  const due = new Date(dueAt).toISOString();
  assert.match(
    (await run("jobs", "t", "g", "--state", "delayed")).stdout,
    new RegExp(`${id} +delayed +0 +${due}`),
  );
  assert.match((await run("find", "t", "--key", "k")).stdout, new RegExp(`^\\S+  due ${due}  later\n$`));
  assert.equal((await run("promote", "t", "g", id)).stdout, `Promoted ${id}, which is now waiting\n`);
  assert.equal((await run("remove", "t", "g", ids[0])).code, 0);
  assert.deepEqual(await listed(), [...ids.slice(1), id]);
  const ended = await run("promote", "t", "g", ids[0]);
  assert.equal(ended.code, 1);
  assert.match(ended.stderr, /is already skipped/);
});

test("a timeout ends a command and its children, and the next job gets the slot", PATIENT, async () => {
  await using broker = await startWithCommands();
  using dir = scratchDir();
  const [hung, next] = await broker.fill("t", ["hang", "quick"]);
  const file = join(dir.path, "pids");
  const script = `if [ "$(cat)" = hang ]; then (trap '' TERM; exec sleep 600) & echo $$ $! > ${file}; wait; fi`;
  const flags = "--timeout 1s --max-attempts 1 --name box-1 --no-follow".split(" ");
  // This also waits for the child that ignores SIGTERM, since that holds the output open.
  const { code, stderr } = await broker.run("consume", "t", "g", "--exec", script, ...flags);
  assert.equal(code, 0);
  assert.match(stderr, new RegExp(`^keelmq: ${hung.id} failed on attempt 1: .*timeout`, "m"));
  assert.match(readFileSync(file, "utf8"), /^\d+ \d+\n$/);
  const { state, lastError } = await broker.mq.job("t", "g", hung.id);
  assert.deepEqual([state, (await broker.mq.job("t", "g", next.id)).state], ["dead", "done"]);
  assert.match(lastError, /time/);
  assert.deepEqual(
    (await broker.mq.workers("t", "g")).map(({ name }) => name),
    ["box-1"],
  );
});

test("schedules are put, listed, shown and deleted", PATIENT, async () => {
  await using broker = await startWithCommands();
  const { run, mq, env } = broker;
  const cron = ["--cron", "0 2 * * *", "--zone", "Europe/Berlin"];
  const put = await run(
    "schedules",
    "put",
    "t",
    "nightly",
    HOSTILE,
    ...cron,
    "--priority",
    "3",
    "--prop",
    "a=b",
  );
  const next = new Date((await mq.schedule("t", "nightly")).nextAt).toISOString();
  assert.equal(put.stdout, `nightly of t fires at "0 2 * * *" in Europe/Berlin. Next: ${next}\n`);
  const fromInput = "schedules put u ping --every 1h --missed skip".split(" ");
  await runCommand(fromInput, { env, input: Uint8Array.of(0xff) });
  assert.match(
    (await run("schedules")).stdout,
    /^TOPIC.*\nt +nightly .*\nu +ping +every 1h .* of binary data\)\n$/,
  );
  const { stdout } = await run("schedules", "show", "t", "nightly");
  assert.ok(stdout.endsWith(`Priority   3\nProperty   a=b\nBody       ${AS_SHOWN}\n`), stdout);
  assert.equal((await run("schedules", "delete", "t", "nightly")).code, 0);
  assert.equal((await run("schedules", "show", "t", "nightly")).code, 3);
  const left = jsonLines((await run("schedules", "--json")).stdout);
  assert.deepEqual(
    left.map(({ name, missed, bodyBase64 }) => [name, missed, bodyBase64]),
    [["ping", "skip", "/w=="]],
  );
});

test("an import keeps priorities, also of what is still delayed", PATIENT, async () => {
  await using broker = await startWithCommands();
  const { run, mq, env } = broker;
  await mq.sendBatch("t", [{ body: "low" }, { body: "high", priority: 7 }]);
  await mq.send("t", "later", { priority: 3, delay: "1h" });
  await runCommand(["import", "--topic", "copy"], { env, input: (await run("export", "t")).stdout });
  const { messages } = await mq.receive("copy", "g", { max: 2 });
  assert.deepEqual(
    messages.map((each) => each.text()),
    ["high", "low"],
  );
  assert.equal((await mq.delayed("copy")).messages[0].priority, 3);
});

test(
  "results, priorities and schedules pass a backup and the tools for a stopped store",
  PATIENT,
  async () => {
    await using broker = await startWithCommands({ broker: { segmentSize: "1MiB" } });
    const { run, mq } = broker;
    using scratch = scratchDir();
    const dir = join(scratch.path, "copy");
    await mq.putGroup("t", "g", { maxLeased: 5 });
    await mq.sendBatch("t", [{ body: "low" }, { body: "high", priority: 7 }, { body: "top", priority: 9 }]);
    const schedule = await mq.putSchedule("t", "s", { every: "1h", body: "x" });
    const [{ id, receipt }] = (await mq.receive("t", "g")).messages;
    await mq.settle("t", "g", { extend: [{ receipt, progress: 50 }] });
    await mq.settle("t", "g", { ack: [{ receipt, result: "ok" }] });
    assert.equal((await run("backup", dir)).code, 0);

    const records = jsonLines((await run("dump", "--dir", dir)).stdout);
    assert.equal(records.filter(({ topic }) => topic === "rmq_sys_keel_report").length, 2);
    const { messages, topics } = JSON.parse((await run("inspect", "--dir", dir, "--json")).stdout);
    assert.deepEqual([messages, topics.map(({ name }) => name)], [3, ["t"]]);
    rmSync(join(dir, "consumequeue/rmq_sys_keel_report"), { recursive: true, force: true });
    for (const command of ["repair", "verify"]) {
      const { code, stdout, stderr } = await run(command, "--dir", dir);
      assert.equal(code, 0, stdout + stderr);
    }
    await using copy = await open(dir);
    assert.deepEqual(await copy.job("t", "g", id), {
      id,
      state: "done",
      attempt: 1,
      progress: 50,
      result: "ok",
    });
    assert.deepEqual(await copy.schedules(), [schedule]);
    assert.equal((await copy.group("t", "g")).maxLeased, 5);
    assert.equal((await copy.receive("t", "g")).messages[0].text(), "high");
  },
);
