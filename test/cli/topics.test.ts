import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { PATIENT, runCommand, scratchDir, until } from "../support/server.ts";
import { jsonLines, numbered, startWithCommands } from "./support.ts";

const outputOf = (broker) => async (line) => {
  const { code, stdout, stderr } = await broker.run(...line.split(" "));
  assert.equal(code, 0, stderr);
  return stdout;
};
const bodies = (output) => jsonLines(output).map(({ body }) => body);

test("topics create sets a policy, changes it, and gives each setting back", PATIENT, async () => {
  await using broker = await startWithCommands();
  const out = outputOf(broker);
  const full = "retention 7d, keep-unconsumed, max-size 1 GiB, when-full drop-oldest, compact";
  assert.equal(
    await out(
      "topics create t --queues 2 --retention 7d --keep-unconsumed --max-size 1GiB --when-full drop-oldest --compact",
    ),
    `Made t, with 2 queues and ${full}\n`,
  );
  assert.equal(await out("topics create t"), `t already has 2 queues and ${full}\n`);
  assert.equal(
    await out("topics create t --retention forever --no-keep-unconsumed --max-size default --no-compact"),
    "t now has 2 queues and retention forever, no-keep-unconsumed, when-full drop-oldest\n",
  );
  await broker.mq.send("t", "x".repeat(2000), { queue: 1 });
  await broker.mq.send("t", "later", { delay: "1h" });
  assert.match(await out("topics"), /\nt +2 +1 +2(\.\d+)? KiB +retention forever, no-keep/);
  assert.deepEqual(
    (await out("topics show t"))
      .replace(/ {2,}/g, ": ")
      .replace(/2\.\d+ KiB/, "2 KiB")
      .split("\n"),
    [
      "Topic: t",
      "Messages: 1",
      "Size: 2 KiB",
      "Delayed: 1",
      "Retention: forever",
      "Keep unconsumed: no",
      "Max size: none of its own",
      "When full: drop-oldest",
      "Compact: no",
      "Queue 0: empty, at offset 0",
      "Queue 1: offsets 0 to 0",
      "",
    ],
  );
  assert.equal(
    await out("topics create t --retention default --default-keep-unconsumed --when-full DEFAULT"),
    "t now has 2 queues and no policy of its own\n",
  );
  for (const [flags, pattern] of [
    ["--retention soon", /retention is "soon"/],
    ["--retention 30", /--retention 30 has no unit; write one, such as 30d/],
    ["--when-full block", /--when-full.*refuse, drop-oldest, default/],
    ["--keep-unconsumed --default-keep-unconsumed", /Both --keep-unconsumed and/],
  ]) {
    const { code, stderr } = await broker.run("topics", "create", "t", ...flags.split(" "));
    assert.match(stderr, pattern);
    assert.equal(code, 2);
  }
});

test(
  "the broker's own variables and settings file give a topic no policy, and erase nothing",
  PATIENT,
  async () => {
    await using broker = await startWithCommands();
    using dir = scratchDir();
    const file = join(dir.path, "keelmq.toml");
    writeFileSync(file, 'max-size = "1GiB"\nwhen-full = "drop-oldest"\n');
    const env = {
      ...broker.env,
      KEELMQ_CONFIG: file,
      KEELMQ_RETENTION: "1h",
      KEELMQ_KEEP_UNCONSUMED: "true",
      KEELMQ_KEY: "k",
    };
    assert.equal((await runCommand(["topics", "create", "t"], { env })).stdout, "Made t, with 1 queue\n");
    assert.equal((await runCommand(["topics", "erase", "t"], { env })).code, 2);
    assert.doesNotMatch(
      (await broker.run("topics", "create", "--help")).stdout,
      /KEELMQ_(RET|KEEP|MAX|WHEN)/,
    );
  },
);

test("topics are made, listed and shown on a broker that knows only of queues", PATIENT, async () => {
  const puts = [];
  const old = ({ name, queues }) => ({ name, queues });
  const wrap = (mq) => {
    const calls = {
      putTopic: (name, options) => puts.push({ ...options }) && mq.putTopic(name, options).then(old),
      topic: (name) => mq.topic(name).then(old),
      topics: async (options) => (await mq.topics(options)).map(old),
      status: async () => ({ ...(await mq.status()), archive: undefined }),
    };
    return new Proxy(mq, { get: (_, name) => calls[name] ?? mq[name]?.bind?.(mq) ?? mq[name] });
  };
  await using broker = await startWithCommands({ wrap });
  const out = outputOf(broker);
  assert.equal(await out("topics create t"), "Made t, with 1 queue\n");
  assert.deepEqual(puts, [{ queues: 1 }]);
  await broker.fill("t", ["a", "b"]);
  assert.match(await out("topics"), /\nt +1 +2 +- +-\n$/);
  assert.match(await out("topics show t"), /Messages +2\n.*Retention +as the store\n/s);
  assert.doesNotMatch(await out("status"), /Archive/);
});

test(
  "topics erase and purge say how many went, and status shows the archive after a clean",
  PATIENT,
  async () => {
    await using broker = await startWithCommands();
    const out = outputOf(broker);
    const [a, b] = await broker.fill("t", ["a", "b", "stays"]);
    await broker.mq.send("t", "c", { keys: ["k"] });
    await broker.mq.send("t", "d", { orderKey: "o" });
    assert.equal((await broker.run("topics", "erase", "t", "--key", "k", "--id", a.id)).code, 2);
    assert.match(
      await out(`topics erase t --id ${a.id} --id ${b.id}`),
      /^Erased 2 messages from t.* keelmq clean\n$/,
    );
    assert.match(await out("topics erase t --key k"), /^Erased 1 message from/);
    assert.equal(await out("topics erase t --order-key o --json"), '{"erased":1}\n');
    assert.match(await out("topics"), /\nt +1 +1 /);
    await out("clean");
    assert.match(await out("status"), /\nArchive +1 file, \d/);
    assert.equal(await out("topics purge t"), "Purged 1 message from t.\n");
    assert.equal((await broker.run("topics", "purge", "absent")).code, 3);
  },
);

test(
  "find asks by key, order key and time, for the oldest or the newest, past one page",
  PATIENT,
  async () => {
    await using broker = await startWithCommands();
    const out = outputOf(broker);
    const lines = numbered(1100);
    await broker.mq.putTopic("t", { queues: 2 });
    await broker.mq.sendBatch(
      "t",
      lines.map((body, n) => ({ body, orderKey: `o${n % 5}`, keys: [`k${n % 500}`] })),
    );
    assert.deepEqual(bodies(await out("find t --newest --json")), lines.toReversed());
    assert.deepEqual(bodies(await out("find t --key k7 --json")), ["line 7", "line 507", "line 1007"]);
    assert.match(await out("find t --order-key o1 --newest --limit 1"), /^\S+ {2}\d:\d+ {2}line 1096\n$/);
    const { code, stdout, stderr } = await broker.run("find", "t", "--until", "2020-01-01T00:00:00Z");
    assert.deepEqual([code, stdout, stderr], [0, "", "keelmq: No message matches\n"]);
  },
);

test("tail starts ten messages back across gaps, and goes on after a purge", PATIENT, async () => {
  const [purged, polling] = [Promise.withResolvers(), Promise.withResolvers()];
  const wrap = (mq) => {
    const calls = {
      async topic(name) {
        if (name === "busy" && polling.count++ === 1) {
          polling.resolve();
          await purged.promise;
        }
        return mq.topic(name);
      },
    };
    return new Proxy(mq, { get: (_, name) => calls[name] ?? mq[name]?.bind?.(mq) ?? mq[name] });
  };
  polling.count = 0;
  await using broker = await startWithCommands({ wrap });
  const out = outputOf(broker);
  const lines = numbered(300);
  const stays = (_, n) => n < 100 || n % 50 === 0;
  await broker.mq.sendBatch(
    "t",
    lines.map((body, n) => ({ body, keys: stays(body, n) ? [] : ["gone"] })),
  );
  await broker.mq.erase("t", { key: "gone" });
  assert.deepEqual(bodies(await out("tail t --no-follow --json")), lines.filter(stays).slice(-10));
  assert.deepEqual(bodies(await out("tail t --no-follow --json --from earliest")), lines.filter(stays));

  await broker.fill("busy", ["seen"]);
  await using tail = broker.launch("tail", "busy", "--json", "--limit", "2");
  await polling.promise;
  await broker.fill("busy", ["missed"]);
  await broker.mq.purge("busy");
  await broker.fill("busy", ["after"]);
  purged.resolve();
  const { stdout, stderr } = await tail.ended;
  assert.deepEqual(bodies(stdout), ["seen", "after"]);
  assert.match(stderr, /Queue 0 no longer has offset 1/);
  assert.match((await broker.run("tail", "busy", "--offset", "0")).stderr, /expired/);
});

test("a topic with gaps is exported whole, and imported without them", PATIENT, async () => {
  await using broker = await startWithCommands();
  await broker.mq.putTopic("t", { retention: 0, compact: true });
  await broker.mq.sendBatch(
    "t",
    numbered(9).map((body, n) => ({ body, orderKey: n % 4 ? "often" : `k${n}` })),
  );
  await until(async () => (await broker.mq.clean()) && (await broker.mq.read("t")).messages.length === 4);
  const input = await outputOf(broker)("export t");
  await runCommand(["import", "--topic", "copy"], { env: broker.env, input });
  assert.deepEqual(
    (await broker.mq.read("copy")).messages.map((message) => `${message.offset}: ${message.text()}`),
    ["0: line 0", "1: line 4", "2: line 7", "3: line 8"],
  );
});

test("topics create sets and removes metadata and a topic's deduplication", PATIENT, async () => {
  await using broker = await startWithCommands();
  const out = outputOf(broker);
  const has = "1 queue and dedup-window 5m, dedup-by key and 2 names in its metadata\n";
  const create = "topics create t --dedup-window 5m --dedup-by key --metadata a=x=y --metadata b=";
  assert.equal(await out(create), `Made t, with ${has}`);
  assert.equal(await out(create), `t already has ${has}`);
  assert.equal(await out("topics create t --metadata b=2"), `t now has ${has}`);
  assert.match(
    await out("topics show t"),
    /Dedup window +5m\nDedup by +key\nMetadata +a=x=y\nMetadata +b=2\n/,
  );
  for (const [flags, pattern] of [
    ["--metadata a", /--metadata "a" has no value/],
    ["--metadata a=1 --remove-metadata a", /both set and removed/],
    ["--dedup-window 5", /has no unit/],
  ])
    assert.match((await broker.run("topics", "create", "t", ...flags.split(" "))).stderr, pattern);
  assert.equal(
    await out(
      "topics create t --dedup-window default --dedup-by body --remove-metadata a --remove-metadata b",
    ),
    "t now has 1 queue and no policy of its own and no metadata\n",
  );
});

test("send takes an attachment, and with --must-exist makes no topic", PATIENT, async () => {
  await using broker = await startWithCommands();
  const out = outputOf(broker);
  for (const args of [["body"], ["--lines", "-"]]) {
    const { stderr } = await runCommand(["send", "t", ...args, "--must-exist"], {
      env: broker.env,
      input: "x",
    });
    assert.match(stderr, /There is no topic "t"/);
  }
  await out("topics create t");
  const { id } = JSON.parse(await out("send t body --attachment note --must-exist --json"));
  assert.match(await out(`get ${id}`), /Attachment +note\nSize +4 B\nBody +body\n/);
});
