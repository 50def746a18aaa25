import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { EXECUTABLE, launch, ON_DENO, PATIENT, runCommand, scratchDir, until } from "../support/server.ts";
import { jsonLines, numbered, startWithCommands } from "./support.ts";

const bodiesOf = ({ stdout }) => jsonLines(stdout).map(({ body }) => body);

test("consume acknowledges what it printed, and no more", PATIENT, async () => {
  await using broker = await startWithCommands();
  const bodies = numbered(2000);
  await broker.fill("t", bodies);
  assert.deepEqual(
    bodiesOf(await broker.run("consume", "t", "g", "--json", "--limit", "703")),
    bodies.slice(0, 703),
  );
  const { lag, leased } = await broker.mq.group("t", "g");
  assert.deepEqual([lag, leased], [1297, 0]);
  const rest = await broker.run("consume", "t", "g", "--json", "--no-follow");
  assert.deepEqual(bodiesOf(rest).sort(), bodies.slice(703).sort());
  assert.ok(jsonLines(rest.stdout).every(({ attempt }) => attempt === 1));
  assert.deepEqual([rest.code, rest.stderr, (await broker.mq.group("t", "g")).lag], [0, "", 0]);
});

test("consume makes its group as told, and follows until a signal", PATIENT, async () => {
  await using broker = await startWithCommands();
  await broker.mq.send("t", "old", { tag: "a" });
  await using consumer = broker.launch("consume", "t", "g", "--from", "LATEST", "--tag", "a", "--tag", "b");
  await until(async () => (await broker.mq.groups()).length > 0);
  await broker.mq.send("t", "other", { tag: "c" });
  await broker.mq.send("t", "new", { tag: "b" });
  await consumer.printed(/new/);
  consumer.signal("SIGINT");
  const { code, stdout } = await consumer.ended;
  assert.match(stdout, /^\S+ {2}0:2 {2}\[b\] new\n$/);
  assert.deepEqual([code, (await broker.mq.group("t", "g")).lag], [0, 0]);
});

test("consume says when its topic is new, and what --no-follow is waiting for", PATIENT, async () => {
  await using broker = await startWithCommands();
  assert.match((await broker.run("consume", "t", "g", "--no-follow")).stderr, /There was no topic t/);
  await broker.fill("t", ["taken"]);
  const [{ receipt }] = (await broker.mq.receive("t", "g", { lease: "10m" })).messages;
  await using consumer = broker.launch("consume", "t", "g", "--no-follow");
  await once(consumer.child.stderr, "data");
  await broker.mq.settle("t", "g", { ack: [receipt] });
  const { code, stderr } = await consumer.ended;
  assert.deepEqual(
    [code, stderr],
    [0, "keelmq: Waiting for 1 leased to other receivers and 0 to be retried\n"],
  );
});

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`on ${runtime}, a closed pipe ends consume quietly and fails no message`, PATIENT, async () => {
    await using broker = await startWithCommands();
    await broker.fill("t", Array(2000).fill("x".repeat(1000)));
    const { code, stderr } = await runCommand(["consume", "t", "g", "--max-attempts", "1"], {
      env: broker.env,
      command: ["bash", "-c", 'set -o pipefail; "$@" | head -1', "-", ...command],
    });
    const { lag, dead } = await broker.mq.group("t", "g");
    assert.deepEqual([code, stderr, dead], [0, "", 0]);
    assert.ok(lag > 1000, `only ${lag} are left`);
    const { messages } = await broker.mq.receive("t", "g", { max: 1000 });
    assert.deepEqual(new Set(messages.map(({ attempt }) => attempt)), new Set([1]));
  });

  test(`on ${runtime}, a job fails with its reason, and passes after a redrive`, PATIENT, async () => {
    await using broker = await startWithCommands();
    const [, bad] = await broker.fill("t", ["$(good)\n", "bad\n"]);
    const work = (script) =>
      runCommand(["consume", "t", "g", "--no-follow", "--max-attempts", "1", "--exec", script], {
        env: broker.env,
        command,
      });
    const first = await work('grep good || { echo "no card for $MESSAGE_ID" >&2; exit 7; }');
    assert.deepEqual([first.code, first.stdout], [0, "$(good)\n"]);
    assert.match(
      (await broker.run("dead", "t", "g")).stdout,
      new RegExp(`\n${bad.id} .* 1 +bad\\S+ +Exit code 7: no card for ${bad.id}\n$`),
    );
    assert.equal((await broker.run("redrive", "t", "g")).stdout, "Redrove 1 dead letter to g\n");
    assert.equal((await work('echo "$MESSAGE_TOPIC $MESSAGE_ATTEMPT"; cat')).stdout, "t 1\nbad\n");
  });

  test(`on ${runtime}, one signal lets a job finish, and two hand it back`, PATIENT, async () => {
    await using broker = await startWithCommands();
    using dir = scratchDir();
    await broker.fill("t", ["job"]);
    const args = [
      "consume",
      "t",
      "g",
      "--exec",
      "echo started; for n in $(seq 600); do [ -e go ] && exit; sleep 0.05; done",
    ];
    for (const [finish, lag] of [
      [(consumer) => consumer.signal("SIGINT"), 1],
      [() => writeFileSync(join(dir.path, "go"), ""), 0],
    ]) {
      await using consumer = launch(args, { env: broker.env, cwd: dir.path, command });
      await consumer.printed(/started/);
      consumer.signal("SIGTERM");
      finish(consumer);
      const { code } = await consumer.ended;
      const group = await broker.mq.group("t", "g");
      assert.deepEqual([code, group.lag, group.leased], [0, lag, 0]);
    }
  });

  test(`on ${runtime}, a job that ignores SIGTERM ends with its worker`, PATIENT, async () => {
    await using broker = await startWithCommands();
    // The shell obeys, and the program that it started does not. That one holds the worker's output open.
    const job = `(trap '' TERM; echo started; exec sleep 600 2>&-) & wait`;
    const endings = [["SIGHUP", "SIGTERM"], ["SIGKILL"]].map(async (signals) => {
      const [topic] = signals;
      await broker.fill(topic, ["job"]);
      await using consumer = launch(["consume", topic, "g", "--exec", job], { env: broker.env, command });
      await consumer.printed(/started/);
      for (const name of signals) consumer.signal(name);
      return [(await consumer.ended).code, (await broker.mq.group(topic, "g")).leased];
    });
    assert.deepEqual(await Promise.all(endings), [
      [0, 0],
      [null, 1],
    ]);
  });
}

test("SIGHUP stops consume and tail, except under nohup", PATIENT, async () => {
  await using broker = await startWithCommands();
  await broker.fill("t", ["first"]);
  const start = (...words) => launch(words.slice(1), { env: broker.env, command: [words[0], EXECUTABLE] });
  await using consumer = start("env", "consume", "t", "a");
  await using tail = start("env", "tail", "t");
  await using immune = start("nohup", "consume", "t", "b");
  for (const each of [immune, consumer, tail]) {
    await each.printed(/first/);
    each.signal("SIGHUP");
  }
  assert.deepEqual([(await consumer.ended).code, (await tail.ended).signal], [0, "SIGHUP"]);
  assert.equal((await broker.mq.group("t", "a")).lag, 0);
  await broker.fill("t", ["second"]);
  await immune.printed(/second/);
});

test("a job ends with its command, although a child of it holds standard error", PATIENT, async () => {
  await using broker = await startWithCommands();
  await broker.fill("t", ["job"]);
  const job = "sleep 600 >/dev/null & echo $!; echo why >&2; exit 1";
  const { stdout } = await broker.run(
    "consume",
    "t",
    "g",
    "--limit",
    "1",
    "--max-attempts",
    "1",
    "--exec",
    job,
  );
  process.kill(Number.parseInt(stdout, 10));
  assert.equal((await broker.mq.dead("t", "g")).messages[0].lastError, "Exit code 1: why");
});

test(
  "with its output gone, --exec hands its jobs back; a job's own broken pipe only fails it",
  PATIENT,
  async () => {
    await using broker = await startWithCommands();
    await broker.fill("t", numbered(3));
    const flags = ["--max-attempts", "1", "--no-follow", "--exec"];
    await using consumer = broker.launch("consume", "t", "g", ...flags, "yes");
    consumer.child.stdout.destroy();
    assert.match((await consumer.ended).stderr, /hands its jobs back/);
    const { lag, leased, dead } = await broker.mq.group("t", "g");
    assert.deepEqual([lag, leased, dead], [3, 0, 0]);
    await broker.run("consume", "t", "own", ...flags, "exit 141");
    assert.equal((await broker.mq.group("t", "own")).dead, 3);
  },
);
