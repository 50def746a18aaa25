import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { ROOT, run, tool } from "../../scripts/project.ts";
import { EXECUTABLE, PATIENT, scratchDir } from "../support/server.ts";
import { THIS_RUNTIME } from "../support/store.ts";
import { startApp, terminate, userProject } from "./project.ts";

// The app and `testBroker` come from an installed package, as a user's would.
const built = scratchDir();
const project = userProject(built);
after(() => {
  for (const folder of [project, built]) folder[Symbol.dispose]();
});
const imports = join(project.path, "imports.ts");
writeFileSync(imports, 'export * from "./back-end.ts"; export * from "keelmq/testing";');
const { backEnd, testBroker } = await import(pathToFileURL(imports).href);

async function appOn(mq, services) {
  const app = await backEnd(mq, services);
  const post = async (path, body) => {
    const response = await app.request(path, { method: "POST", body: JSON.stringify(body) });
    return { status: response.status, body: await response.text() };
  };
  const pageOf = async ({ body }) => (await app.request(JSON.parse(body).page)).text();
  return { app, post, pageOf };
}

test("a password reset jumps the queue of other mail", async () => {
  await using mq = await testBroker();
  const [firstBegan, firstMayEnd] = [Promise.withResolvers(), Promise.withResolvers()];
  const subjects = [];
  const sendEmail = ({ subject }) => {
    firstBegan.resolve(subjects.push(subject));
    return firstMayEnd.promise;
  };
  const { post } = await appOn(mq, { sendEmail });
  const to = Array.from({ length: 50 }, (_, index) => `reader${index}@example.com`);
  await post("/newsletters", { to, subject: "News" });
  await firstBegan.promise;
  assert.equal((await post("/resets", { to: "ada@example.com" })).status, 202);
  firstMayEnd.resolve();
  await mq.idle();
  assert.deepEqual(subjects, ["News", "Reset your password", ...Array(49).fill("News")]);
});

test("the report is built once at 02:00 in Berlin, in winter and in summer, however often the app starts", async () => {
  await using mq = await testBroker({ now: "2030-03-29T12:00:00Z" });
  const times = [];
  const buildReport = async () => void times.push(new Date(mq.clock.now()).toISOString());
  await appOn(mq, { buildReport });
  await appOn(mq, { buildReport });
  await mq.clock.advance("3d");
  // 31 March has no 02:00, so the report comes when the clocks have gone to 03:00.
  assert.deepEqual(times, [
    "2030-03-30T01:00:00.000Z",
    "2030-03-31T01:00:00.000Z",
    "2030-04-01T00:00:00.000Z",
  ]);
});

test("the CRM gets 10 calls a second, and a tenant's flood does not hold up another", async () => {
  await using mq = await testBroker();
  const start = mq.clock.now();
  const seconds = [];
  const pushToCrm = async (tenant) => {
    const second = (mq.clock.now() - start) / 1000;
    seconds[second] = [...(seconds[second] ?? []), tenant];
  };
  const { post } = await appOn(mq, { pushToCrm });
  await post("/tenants/big/contacts", Array(95).fill({ name: "Ada" }));
  await mq.idle();
  await post("/tenants/small/contacts", Array(5).fill({ name: "Grace" }));
  await mq.clock.advance("1m");
  assert.deepEqual(
    seconds.map((calls) => calls.length),
    Array(10).fill(10),
  );
  assert.deepEqual(seconds[1].sort(), [...Array(5).fill("big"), ...Array(5).fill("small")]);
});

test("a request waits for its job, and for no more than 10 seconds", async () => {
  await using mq = await testBroker({ handlerWait: 0 });
  const slow = Promise.withResolvers();
  const buildReport = async (title) => (title === "Slow" ? slow.promise : `${title}: 42`);
  const { post, pageOf } = await appOn(mq, { buildReport });
  const quick = await post("/reports", { title: "Sales" });
  assert.deepEqual([quick.status, JSON.parse(quick.body).result], [200, "Sales: 42"]);

  const answer = post("/reports", { title: "Slow" });
  await mq.clock.advance("10s");
  assert.equal((await answer).status, 202);
  assert.match(await pageOf(await answer), /This job is leased/);
  slow.resolve("At last");
  await mq.idle();
  assert.match(await pageOf(await answer), /This job is done.*Result: At last/s);
});

test("a job's page says what became of it, with users' text escaped", async () => {
  await using mq = await testBroker();
  const { app, post, pageOf } = await appOn(mq, {
    buildReport: async (title) =>
      title.startsWith("<b>") ? title : Promise.reject(new Error(`No ${title}`)),
    sendEmail: () => Promise.reject(new Error("The mailbox is full")),
  });
  assert.match(await pageOf(await post("/reports", { title: "<b>Q1" })), /is done.*Result: &lt;b&gt;Q1/s);

  const reset = await post("/resets", { to: "ada@example.com" });
  await mq.idle();
  assert.match(await pageOf(reset), /is retrying.*Attempts: 1.*The mailbox is full/s);

  const failing = post("/reports", { title: "<script>" });
  await mq.clock.advance("3s");
  assert.equal((await failing).status, 502);
  const page = await pageOf(await failing);
  assert.match(page, /is dead.*Attempts: 3.*No &lt;script&gt;/s);
  assert.doesNotMatch(page, /<script>/);
  for (const path of ["/jobs/reports/unknown", "/jobs/unknown/1"])
    assert.equal((await app.request(path)).status, 404);
});

test("bad input gets a 400, and adds no job", async () => {
  await using mq = await testBroker();
  const { app, post } = await appOn(mq, {});
  const report = await post("/reports", { title: 7 });
  assert.match(report.body, /data\.title/);
  const answers = [
    report,
    await post("/resets", { to: "nobody" }),
    await post("/newsletters", null),
    await post("/tenants/acme/contacts", [{}]),
    await app.request("/resets", { method: "POST", body: "{" }),
  ];
  assert.deepEqual(
    answers.map(({ status }) => status),
    Array(5).fill(400),
  );
  await mq.idle();
  assert.deepEqual(
    (await mq.groups()).map(({ lag }) => lag),
    [0, 0, 0],
  );
});

test("run directly, it serves, works and stops cleanly", PATIENT, async () => {
  await using app = await startApp(project, "back-end.ts");
  assert.equal((await app.post("/resets", '{"to":"ada@example.com"}')).status, 202);
  assert.equal((await app.post("/tenants/acme/contacts", '[{"name":"Ada"}]')).status, 202);
  const { result, page } = JSON.parse((await app.post("/reports", '{"title":"Sales"}')).text);
  assert.equal(result, "Sales: all is well");
  assert.match(await (await fetch(app.url + page)).text(), /This job is done/);
  await app.printed(/Emailed {"to":"ada@example.com","subject":"Reset your password"}/);
  await app.printed(/Pushed {"tenant":"acme","contact":{"name":"Ada"}}/);
  await terminate(app);
});

test("the examples of docs/testing.md pass", PATIENT, () => {
  const examples = readFileSync(join(ROOT, "docs/testing.md"), "utf8").matchAll(/^```ts\n(.*?)^```$/gms);
  const files = Array.from(examples, ([, code], index) => {
    writeFileSync(
      join(project.path, `manual-${index}.test.ts`),
      code.replace('"keelmq", [', `${JSON.stringify(EXECUTABLE)}, [`),
    );
    return `./manual-${index}.test.ts`;
  });
  assert.ok(files.length > 0);
  const flags = THIS_RUNTIME === "deno" ? ["-A", "--no-check"] : [];
  run([tool(THIS_RUNTIME), "test", ...flags, ...files], project.path, 60_000);
});
