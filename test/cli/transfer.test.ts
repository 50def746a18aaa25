import assert from "node:assert/strict";
import { test } from "node:test";
import { checkListsDelayed, messagesOf } from "../../src/cli/transfer/snapshot.ts";
import { BrokerError } from "../../src/client/index.ts";
import { startGuarded } from "../access/support.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { EXECUTABLE, launch, ON_DENO, PATIENT, runCommand, scratchDir, until } from "../support/server.ts";
import { openBroker } from "../support/store.ts";
import { HOSTILE, jsonLines, numbered, startWithCommands } from "./support.ts";

const FAR = Date.now() + 90 * 86_400_000;
const fileOf = (lines) => lines.map((line) => `${JSON.stringify(line)}\n`).join("");
const importInto = (broker, input, ...args) => runCommand(["import", ...args], { env: broker.env, input });
const bodiesIn = async (broker, topic, queue = 0) =>
  (await broker.mq.read(topic, { queue, limit: 1000 })).messages.map((message) => message.text());

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`on ${runtime}, an import gives back what was exported, and only once`, PATIENT, async () => {
    await using source = await startWithCommands();
    await using target = await startWithCommands();
    await source.mq.putTopic("a", { queues: 3 });
    await source.fill("a", numbered(1200));
    const labels = { keys: ["k1", "k2"], tag: "paid", properties: { region: "Zoë" }, contentType: "a/b" };
    await source.mq.sendBatch("a", [
      { body: Uint8Array.of(0, 255, 10), ...labels, queue: 2 },
      { body: `\ufeff${HOSTILE}`, orderKey: "o" },
      { body: "" },
      { body: "last", at: FAR + 1, orderKey: "o", ...labels },
      { body: "first", at: FAR, queue: 1 },
    ]);
    await source.mq.send("b", "\x01".repeat(2 ** 20));
    await source.mq.cancel((await source.mq.send("b", "cancelled", { at: FAR })).id);

    const run = (broker, args, input) => runCommand(args, { env: broker.env, command, input });
    const exported = await run(source, ["export"]);
    const lines = jsonLines(exported.stdout);
    assert.deepEqual(
      lines
        .slice(1200)
        .map(({ topic, queues, dueAt, body, bodyBase64 }) => [
          topic,
          queues,
          dueAt,
          body?.slice(0, 5) ?? bodyBase64,
        ]),
      [
        ["a", 3, undefined, "AP8K"],
        ["a", 3, undefined, '\ufeffa"<b'],
        ["a", 3, undefined, ""],
        ["a", 3, FAR, "first"],
        ["a", 3, FAR + 1, "last"],
        ["b", 1, undefined, "\x01".repeat(5)],
      ],
    );
    assert.equal((await run(target, ["import"], exported.stdout)).stdout, "Imported 1206 messages\n");
    const asWindowsSavesIt = `\ufeff${exported.stdout.replaceAll("\n", "\r\n \r\n")}`;
    assert.equal(
      (await run(target, ["import", "--json"], asWindowsSavesIt)).stdout,
      '{"imported":0,"repeats":1206}\n',
    );
    const kept = (all) => all.map(({ id: _, storedAt: __, ...rest }) => rest);
    assert.deepEqual(kept(jsonLines((await run(target, ["export", "a", "b"])).stdout)), kept(lines));
  });
}

test(
  "a bad line is named, with all before it stored, and the import goes on from there",
  PATIENT,
  async () => {
    await using broker = await startWithCommands();
    const good = (body) => JSON.stringify({ body });
    for (const [index, [bad, message]] of [
      ['{"body":"cut', /It is not JSON/],
      ["[]", /It is not a JSON object/],
      ['{"body":"x","tags":"a"}', /A message has no member "tags"; the nearest is tag/],
      ['{"body":{"a":1}}', /It needs exactly one of body and bodyBase64/],
      ['{"bodyBase64":"%"}', /bodyBase64 is not Base64/],
      ['{"body":"x","keys":["a b"]}', /The key "a b" holds a space/],
    ].entries()) {
      const topic = `t${index}`;
      const input = [good("1"), "", good("3"), bad, good("5")].join("\n");
      const { code, stderr } = await importInto(broker, input, "--topic", topic);
      assert.match(
        stderr,
        new RegExp(`before line 4 is stored. Go on with --from-line 4\nkeelmq: Line 4: ${message.source}`),
      );
      assert.deepEqual([code, await bodiesIn(broker, topic)], [2, ["1", "3"]]);
      if (index > 0) continue;
      await importInto(broker, input.replace(bad, good("4")), "--topic", topic, "--from-line", "4");
      assert.deepEqual(await bodiesIn(broker, topic), ["1", "3", "4", "5"]);
    }
    assert.match((await importInto(broker, good("x"))).stderr, /^keelmq: Line 1: It names no topic/);
    const missing = await broker.run("export", "t0", "nope");
    assert.deepEqual([missing.code, missing.stdout], [3, ""]);
  },
);

test("an import that is cut short says where to resume, and can simply be run again", PATIENT, async () => {
  let isFull = false;
  const refusal = new BrokerError("store_full", { problem: "It is full", remedy: "wait" });
  const wrap = (mq) =>
    new Proxy(mq, {
      get: (_, name) =>
        name === "sendBatch" && isFull ? () => Promise.reject(refusal) : (mq[name]?.bind?.(mq) ?? mq[name]),
    });
  await using broker = await startWithCommands({ wrap });
  const lines = numbered(6).map((body) => ({ topic: "t", id: body, body }));
  const storedCount = async () => (await broker.mq.topics())[0]?.queues[0].maxOffset;

  await using refused = launch(["import"], { env: broker.env });
  refused.child.stdin.write(fileOf(lines.slice(0, 2)));
  await until(async () => (await storedCount()) === 2);
  isFull = true;
  refused.child.stdin.end(fileOf(lines.slice(2)));
  const { code, stderr } = await refused.ended;
  assert.match(stderr, /before line 3 is stored. Go on with --from-line 3\n.*Line 3: It is full/);
  assert.equal(code, 5);
  isFull = false;

  await using stopped = launch(["import"], { env: broker.env });
  stopped.child.stdin.write(fileOf(lines.slice(0, 4)));
  await until(async () => (await storedCount()) === 4);
  stopped.signal("SIGINT");
  // The signal may come before the broker's answer.
  assert.match((await stopped.ended).stderr, /stored\. Go on with --from-line 5|to 4 may be too/);

  const again = await importInto(broker, fileOf(lines));
  assert.equal(again.stdout, "Imported 2 messages, and left out 4 imported before\n");
  assert.deepEqual(await bodiesIn(broker, "t"), numbered(6));
});

test(
  "an order key keeps its order through a topic that grew, and into one with fewer queues",
  PATIENT,
  async () => {
    await using broker = await startWithCommands();
    for (const queues of [2, 3, 4, 5]) {
      await broker.mq.putTopic("t", { queues });
      await broker.mq.send("t", `key ${queues}`, { orderKey: "customer" });
      await broker.mq.send("t", `plain ${queues}`, { queue: queues - 1 });
    }
    const { stdout } = await broker.run("export", "t");
    await importInto(broker, stdout, "--topic", "same");
    const { queue } = await broker.mq.send("same", "key 6", { orderKey: "customer" });
    const keyed = (await bodiesIn(broker, "same", queue)).filter((body) => body.startsWith("key"));
    assert.deepEqual(keyed, ["key 2", "key 3", "key 4", "key 5", "key 6"]);
    await broker.mq.putTopic("narrow", { queues: 1 });
    assert.match(
      (await importInto(broker, stdout, "--topic", "narrow")).stderr,
      /^keelmq: narrow has 1 queue .* merged\n$/,
    );
    assert.deepEqual(
      await bodiesIn(broker, "narrow"),
      jsonLines(stdout).map(({ body }) => body),
    );
  },
);

test("a timer that fires at any step of an export is neither missed nor doubled", PATIENT, async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  await using mq = await openBroker(dir.path, { flush: "async" }, { clock });
  // Two share each due time, and a page of the list holds three, so that pages end within a due time too.
  const bodies = numbered(8);
  for (const dueTimes of [1, 2, 4]) {
    for (let step = 0, calls = 1; step < calls; step++) {
      const topic = `t-${dueTimes}-${step}`;
      await mq.putTopic(topic, { queues: 2 });
      await mq.send(topic, "plain");
      await mq.sendBatch(
        topic,
        bodies.map((body, n) => ({ body, delay: 60_000 * (1 + (n >> 1)) })),
      );
      const queuedCount = async () =>
        (await mq.topic(topic)).queues.reduce((sum, { maxOffset }) => sum + maxOffset, 0);
      calls = 0;
      const after = (name, change) => async (_, options) => {
        const result = await mq[name](topic, options && { ...options, ...change });
        if (calls++ !== step) return result;
        await clock.advance(60_000 * dueTimes);
        await until(async () => (await queuedCount()) === 1 + 2 * dueTimes);
        return result;
      };
      const firing = {
        get: (id) => mq.get(id),
        find: after("find"),
        topic: after("topic"),
        read: after("read"),
        delayed: after("delayed", { limit: 3 }),
      };
      const pages = await Array.fromAsync(messagesOf(firing, await mq.topic(topic)));
      const found = pages.flat().map((message) => message.text());
      assert.deepEqual(found.sort(), [...bodies, "plain"], `${dueTimes} due times fired after call ${step}`);
      await mq.deleteTopic(topic);
    }
  }
});

test("timers that move to the archive during an export, and a restart, double nothing", PATIENT, async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const start = () =>
    openBroker(dir.path, { flush: "async", segmentSize: "64KiB", retention: "1h", cleanPause: 0 }, { clock });
  await using parts = new AsyncDisposableStack();
  let mq = parts.use(await start());
  await mq.sendBatch(
    "t",
    numbered(7).map((body) => ({ body, delay: "30d" })),
  );
  for (let n = 0; n < 10; n++) await mq.send("filler", new Uint8Array(15_000));
  let deletedSegments = 0;
  const archiving = {
    get: (id) => mq.get(id),
    find: (...args) => mq.find(...args),
    topic: (name) => mq.topic(name),
    async delayed(topic, options) {
      const page = await mq.delayed(topic, { ...options, limit: 3 });
      if (options.cursor) return page;
      await clock.advance(2 * 3_600_000);
      await mq.clean();
      deletedSegments = (await mq.status()).positions.start / 65_536;
      await mq.close();
      mq = parts.use(await start());
      return page;
    },
  };
  const pages = await Array.fromAsync(messagesOf(archiving, await mq.topic("t")));
  assert.deepEqual(
    pages.flat().map((message) => message.text()),
    numbered(7),
  );
  assert.ok(deletedSegments > 0);
});

test("a message that is promoted before the delayed list reaches it is exported once", PATIENT, async () => {
  using dir = scratchDir();
  await using mq = await openBroker(dir.path, { flush: "async" });
  await mq.putGroup("t", "g");
  const sent = await mq.sendBatch(
    "t",
    numbered(5).map((body, n) => ({ body, delay: `${n + 1}h` })),
  );
  const delayed = mq.delayed.bind(mq);
  mq.delayed = async (topic, options) => {
    if (options.cursor && sent.length === 5) await mq.promote("t", "g", sent.pop().id);
    return delayed(topic, { ...options, limit: 2 });
  };
  const pages = await Array.fromAsync(messagesOf(mq, await mq.topic("t")));
  assert.deepEqual(
    [
      pages
        .flat()
        .map((message) => message.text())
        .sort(),
      sent.length,
    ],
    [numbered(5), 4],
  );
});

test("a broker that has no list of delayed messages is named as the cause", async () => {
  const delayed = () => Promise.reject(new BrokerError("not_found", { problem: "There is no route" }));
  await assert.rejects(checkListsDelayed({ delayed }, { name: "t" }), /older release.*upgrade it first/);
});

test("losses during an export fail it, and are named", PATIENT, async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const settings = { flush: "async", segmentSize: "64KiB", retention: "1h", cleanPause: 0 };
  await using mq = await openBroker(dir.path, settings, { clock });
  const fill = async (topic, count, options) => {
    for (let n = 0; n < count; n++) await mq.send(topic, new Uint8Array(15_000), options);
  };
  const remake = (count) => async (topic) => {
    await mq.deleteTopic(topic);
    await fill(topic, count);
  };
  const expire = async () => {
    await clock.advance(2 * 3_600_000);
    await mq.clean();
  };
  const paged = {
    ...Object.fromEntries(["topic", "read", "get"].map((name) => [name, mq[name].bind(mq)])),
    find: (topic, options) => mq.find(topic, { ...options, limit: 2 }),
    delayed: (topic, options) => mq.delayed(topic, { ...options, limit: 2 }),
  };
  for (const [topic, options, meanwhile, message] of [
    ["expired", {}, expire, /expired, .*: offsets 2 to \d+ of queue 0;/],
    ["shorter", {}, remake(1), /deleted with the topic.*offsets 2 to 9 /],
    ["longer", {}, remake(12), /deleted with the topic.*offsets 2 to 9 /],
    ["delayed", { delay: "30d" }, remake(1), /made again/],
  ]) {
    await fill(topic, 10, options);
    const pages = messagesOf(paged, await mq.topic(topic));
    while ((await pages.next()).value.length === 0);
    await meanwhile(topic);
    await assert.rejects(Array.fromAsync(pages), { message }, topic);
  }
});

test("settled jobs, superseded values and erased messages are no loss to an export", PATIENT, async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  await using mq = await openBroker(dir.path, { flush: "async", cleanPause: 0 }, { clock });
  const paged = {
    ...Object.fromEntries(["topic", "read", "get", "delayed"].map((name) => [name, mq[name].bind(mq)])),
    find: (topic, options) => mq.find(topic, { ...options, limit: 3 }),
  };
  const send = (topic, bodies) =>
    mq.sendBatch(
      topic,
      bodies.split(" ").map((body) => ({ body, orderKey: body[0] })),
    );
  /** `meanwhile` comes after the first page. */
  const exported = async (topic, meanwhile) => {
    const pages = messagesOf(paged, await mq.topic(topic));
    const first = (await pages.next()).value;
    await meanwhile();
    clock.skip(1);
    await mq.clean();
    return [first, ...(await Array.fromAsync(pages))]
      .flat()
      .map((message) => message.text())
      .join(" ");
  };

  await mq.putTopic("jobs", { retention: 0, keepUnconsumed: true });
  await send("jobs", "a b c d e f");
  const work = async (max) => {
    const { messages } = await mq.receive("jobs", "g", { max });
    await mq.settle("jobs", "g", { ack: messages.map(({ receipt }) => receipt) });
  };
  assert.equal(await exported("jobs", () => work(5)), "a b c f");
  assert.equal(await exported("jobs", () => send("jobs", "g h").then(() => work(3))), "f");

  await mq.putTopic("state", { retention: 0, compact: true });
  await send("state", "a1 b1 c1 d1 e1 f1");
  assert.equal(await exported("state", () => send("state", "a2 d2 e2")), "a1 b1 c1 f1 a2 d2 e2");

  await mq.putTopic("log", { retention: "1h" });
  await send("log", "a b c d");
  await mq.erase("log", { orderKey: "b" });
  clock.skip(1_800_000);
  await send("log", "e f g");
  const expireWhatWasRead = async () => {
    await mq.erase("log", { orderKey: "f" });
    clock.skip(1_800_000);
  };
  assert.equal(await exported("log", expireWhatWasRead), "a c d e g");
  assert.equal((await mq.topic("log")).queues[0].minOffset, 4);
});

test("an export that fails midway says that its output is incomplete", PATIENT, async () => {
  const away = () => Promise.reject(new BrokerError("store_damaged", { problem: "It broke" }));
  const wrap = (mq) =>
    new Proxy(mq, { get: (_, name) => (name === "read" ? away : (mq[name]?.bind?.(mq) ?? mq[name])) });
  await using broker = await startWithCommands({ wrap });
  await broker.fill("t", ["a"]);
  const { code, stderr } = await broker.run("export", "t");
  assert.match(stderr, /output is incomplete: it ends after 1 message\n.*It broke/);
  assert.notEqual(code, 0);
});

test("import takes the fullest message, and names a bad dueAt or --from-line", PATIENT, async () => {
  await using broker = await startWithCommands();
  await broker.mq.sendBatch("t", [{ body: "a" }, { body: "b", properties: { p: "x".repeat(31_990) } }]);
  const { stdout } = await broker.run("export", "t");
  assert.match((await importInto(broker, stdout, "--topic", "copy")).stderr, /Line 2 has no room/);
  assert.deepEqual(await bodiesIn(broker, "copy"), ["a", "b"]);
  for (const dueAt of ["soon", 8e15])
    assert.match(
      (await importInto(broker, fileOf([{ topic: "t", body: "", dueAt }]))).stderr,
      /Line 1: .*dueAt/,
    );
  const { code, stderr } = await importInto(broker, stdout, "--from-line", "4");
  assert.deepEqual([code, /only 2 lines/.test(stderr)], [2, true]);
});

test("import --topic makes no topic that a send could not", PATIENT, async () => {
  await using server = await startGuarded({ tokens: "", autoCreateTopics: false });
  const broker = { env: { KEELMQ_URL: server.mq.url } };
  const file = fileOf([{ topic: "orders", queues: 2, body: "a" }]);
  assert.equal((await importInto(broker, file)).code, 0);
  assert.match((await importInto(broker, file, "--topic", "ordres")).stderr, /use orders if you meant/);
  assert.equal((await server.mq.topics()).length, 1);
});

test("metadata, deduplication and attachments travel, and a topic keeps what it has", PATIENT, async () => {
  await using source = await startWithCommands();
  await using target = await startWithCommands();
  await source.mq.putTopic("empty", { queues: 2, metadata: { a: HOSTILE } });
  await source.mq.putTopic("t", { metadata: { a: "1", b: "2" }, dedupWindow: "5m", dedupBy: "key" });
  await source.mq.send("t", "body", { attachment: HOSTILE });
  await target.mq.putTopic("t", { metadata: { a: "own" }, dedupWindow: "1h" });
  const { stdout } = await source.run("export");
  assert.deepEqual(jsonLines(stdout)[0], { topic: "empty", queues: 2, metadata: { a: HOSTILE } });
  assert.equal((await importInto(target, stdout)).stdout, "Imported 1 message\n");
  const [empty, { metadata, dedupWindow, dedupBy }] = await target.mq.topics();
  assert.deepEqual(empty, await source.mq.topic("empty"));
  assert.deepEqual([metadata, dedupWindow, dedupBy], [{ a: "own", b: "2" }, 3_600_000, "key"]);
  const [message] = (await target.mq.read("t")).messages;
  assert.deepEqual([message.text(), message.attachment], ["body", HOSTILE]);
  for (const [line, pattern] of [
    [{ metadata: "a" }, /Line 1: metadata is not an object/],
    [{ metadata: { c: 1 } }, /Line 1: metadata/],
    [{ metadata: {}, tag: "x" }, /Line 1: A topic has no member "tag"/],
  ])
    assert.match((await importInto(target, fileOf([{ topic: "t", ...line }]))).stderr, pattern);
});
