import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Hono } from "hono";
import { createApp } from "../../../src/http/index.ts";
import { listen } from "../../../src/transport/listen.ts";
import { ON_DENO, PATIENT, scratchDir, serve, startBroker, until } from "../../support/server.ts";
import {
  bodies,
  deadLetters,
  inKolkata,
  showsTexts,
  startExecutable,
  useBrowser,
  useExecutable,
} from "./support.ts";

const openTab = useBrowser();
const shared = useExecutable();

test("the empty state's commands work, and the overview follows the broker", PATIENT, async () => {
  await using server = await startExecutable(["--segment-size", "1MiB"]);
  await using tab = await openTab(server.url);
  const { page, see, card } = tab;
  const runCommand = async () => execSync(await page.locator(".command").textContent(), { stdio: "pipe" });
  await see("No messages yet");
  await runCommand();
  await see("No groups yet");
  assert.equal(JSON.parse(await runCommand()).messages[0].body, "hello");

  await server.mq.sendBatch("orders", bodies(...Array(4).fill("x".repeat(100_000))));
  for (let count = 0; count < 5; count++) await server.mq.send("orders", "x".repeat(400_000));
  await see(/^[1-9]\d*$/, card("Throughput"));
  await showsTexts(card("Lag").locator("dd"), ["10"]);
  await see(/MiB$/, card("Disk"));
  // The lag's line is amber, and all else on its canvas is grey.
  const hasLine = (canvas) =>
    canvas
      .getContext("2d")
      .getImageData(0, 0, canvas.width, canvas.height)
      .data.some((red, at, data) => at % 4 === 0 && red - data[at + 2] > 100 && data[at + 3] > 200);
  await until(() => card("Lag").locator("canvas").evaluate(hasLine));

  await page.getByRole("link", { name: "Details" }).click();
  const { positions, segments } = await server.mq.status();
  assert.ok(segments.count > 2);
  await see(positions.written.toLocaleString("en"), page.locator(".key .written"));
  await see("Oldest segment expires in 3 d");
  assert.equal(await page.locator(".segment").count(), segments.count);
});

test("messages are paged, followed, and found by key, time and id", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putTopic("browse", { queues: 3 });
  const names = Array.from({ length: 30 }, (_, index) => `m${index}`);
  const sent = await mq.sendBatch(
    "browse",
    names.map((body, index) => ({ body, keys: [body], queue: index % 3 })),
  );
  await using tab = await openTab(url, { at: "topics?topic=browse", refusals: [404] });
  const { page, see, click } = tab;
  const rows = page.locator(".preview");
  await showsTexts(rows, names.slice(5).reverse());
  await click("Older");
  await showsTexts(rows, names.slice(0, 5).reverse());

  await click("Live tail");
  await see("m29");
  await mq.send("browse", new Uint8Array([0xff, 0, 0x10]));
  await showsTexts(rows.first(), ["ff 00 10"]);

  await page.getByLabel("Key", { exact: true }).fill("m7");
  await click("Search");
  await showsTexts(rows, ["m7"]);
  await page.getByLabel("From").fill(inKolkata(sent[7].storedAt + 1000));
  await click("Search");
  await see("No message matches");
  for (const field of ["From", "Until"]) await page.getByLabel(field).fill(inKolkata(sent[7].storedAt));
  await click("Search");
  await showsTexts(rows, ["m7"]);

  await tab.go(`find?id=${"0".repeat(32)}`);
  await see(/no message/i, page.getByRole("alert"));
  await page.getByLabel("Message id").fill(` ${sent[12].id} `);
  await click("Find");
  await showsTexts(page.locator(".body"), ["m12"]);
});

test("a topic shows its policy and true size, and its newest messages across gaps", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putTopic("gappy", { retention: "forever", maxSize: "1GiB" });
  const stays = (index) => index % 40 === 0;
  const names = Array.from({ length: 1200 }, (_, index) => `m${index}`);
  await mq.sendBatch(
    "gappy",
    names.map((body, index) => ({ body, orderKey: stays(index) ? body : "gone" })),
  );
  await mq.erase("gappy", { orderKey: "gone" });
  const left = names.filter((_, index) => stays(index)).reverse();
  await using tab = await openTab(url, { at: "topics?topic=gappy" });
  const { page, see, click } = tab;
  const rows = page.locator(".preview");
  await see(/^30 messages in 1 queue · [\d.]+ KiB · kept forever, at most 1 GiB$/);
  await showsTexts(rows, left.slice(0, 25));
  await click("Older");
  await showsTexts(rows, left.slice(25));
  await page.getByLabel("Order key").fill("m80");
  await click("Search");
  await showsTexts(rows, ["m80"]);
  await tab.go("topics");
  await see("kept forever, at most 1 GiB");
});

test("dead letters are redriven and discarded, and a group is paused and moved", PATIENT, async () => {
  const { url, mq } = await shared;
  await deadLetters(mq, "jobs", "mailer", bodies("a", "b", "c", "d"), "SMTP said 550");
  await using tab = await openTab(url, { at: "groups?topic=jobs&group=mailer" });
  const { page, dialog, see, click } = tab;
  const rows = page.locator(".preview");
  const firstRow = page.locator("tbody tr").first();
  const state = () => mq.group("jobs", "mailer");
  const received = async () => (await mq.receive("jobs", "mailer", { max: 9 })).messages.map((m) => m.text());
  await see("SMTP said 550");
  await click("Redrive", firstRow);
  await showsTexts(rows, ["b", "c", "d"]);
  await click("Discard", firstRow);
  await click("Discard", dialog);
  await showsTexts(rows, ["c", "d"]);
  await click("Redrive all");
  await click("Redrive", dialog);
  await see("No dead letters");

  await click("Pause");
  await see("holds back 3 waiting messages");
  assert.equal((await state()).paused, false);
  await click("Pause", dialog);
  await see("Paused mailer");
  assert.deepEqual(await received(), []);
  await click("Resume");
  await click("Resume", dialog);
  await see("Resumed mailer");
  assert.deepEqual((await received()).sort(), ["a", "c", "d"]);

  await mq.sendBatch("jobs", bodies("e", "f"));
  const { lag } = await state();
  const { skipped } = await mq.seek("jobs", "mailer", { to: "latest", dryRun: true });
  await click("Seek");
  const seek = dialog.getByRole("button", { name: "Seek" });
  await click("Dry run");
  await see("Nothing has changed yet");
  await page.getByLabel("Move to").selectOption("latest");
  await until(() => seek.isDisabled());
  await click("Dry run");
  await see(`${skipped} messages skipped`);
  assert.deepEqual([lag > 0, (await state()).lag], [true, lag]);
  await seek.click();
  await see("Moved mailer");
  assert.equal((await state()).lag, 0);
});

test("all dead letters are discarded, and a group is moved to a local time", PATIENT, async () => {
  const { url, mq } = await shared;
  const [first] = await deadLetters(mq, "timed", "g", bodies("a", "b"), "no");
  await using tab = await openTab(url, { at: "groups?topic=timed&group=g" });
  const { page, dialog, see, click } = tab;
  await click("Discard all");
  await click("Discard", dialog);
  await see("Discarded 2 messages");
  await click("Seek");
  await page.getByLabel("Move to").selectOption("time");
  for (const [shiftMs, effect] of [
    [60_000, "0 messages replayed"],
    [0, "2 messages replayed"],
  ]) {
    await dialog.locator("input").fill(inKolkata(first.storedAt + shiftMs));
    await click("Dry run");
    await see(effect, dialog);
  }
  await click("Seek", dialog);
  await see("Moved g");
  const { lag, dead } = await mq.group("timed", "g");
  assert.deepEqual([lag, dead], [2, 0]);
});

test("markup and escapes stay text, and nothing overflows a phone", PATIENT, async () => {
  const { url, mq } = await shared;
  const markup = (field) => `"'></td><img/src=x><b>${field}</b>&amp;\x1b[31m\u202e${"w".repeat(40)}`;
  const shown = (field) => markup(field).replace("\x1b", "\\u001b").replace("\u202e", "\\u202e");
  const topic = "long-".repeat(20);
  const message = {
    body: `${markup("body")}\r\nline 2`,
    keys: [markup("key")],
    tag: markup("tag"),
    properties: { [markup("name")]: markup("value") },
  };
  const [{ id }] = await deadLetters(mq, topic, "g", [message], markup("error"));
  await mq.putSchedule(topic, "nightly", { cron: "@yearly", body: markup("schedule") });
  await using tab = await openTab(url, { viewport: { width: 360, height: 700 } });
  const { page, dialog, see } = tab;
  const isSound = async (place) => {
    assert.equal(await page.locator("img, b").count(), 0, place);
    const spills = (boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth).length;
    assert.equal(await page.locator("html, dialog, .table").evaluateAll(spills), 0, place);
  };
  const places = {
    "": topic,
    topics: topic,
    groups: topic,
    log: "Background tasks",
    disk: topic,
    schedules: "@yearly in UTC",
    [`groups?topic=${topic}&group=g&job=${id}`]: shown("error"),
    [`find?id=${id}`]: shown("value"),
    [`topics?topic=${topic}`]: shown("body"),
    [`groups?topic=${topic}&group=g`]: shown("error"),
  };
  for (const [place, text] of Object.entries(places)) {
    await tab.go(place);
    await see(text, page.locator("main .card"));
    await isSound(place);
  }
  await page.locator(".preview").click();
  for (const field of ["key", "tag", "name", "value", "error"]) await see(shown(field), dialog);
  await showsTexts(dialog.locator(".body"), [`${shown("body")}\nline 2`]);
  await isSound("the dialog");
  const [download] = await Promise.all([page.waitForEvent("download"), tab.click("Download")]);
  assert.equal(readFileSync(await download.path(), "utf8"), message.body);
});

test("the keyboard alone sends a message, reads it, and seeks", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putGroup("keyboard", "typists");
  await using tab = await openTab(url, { refusals: [400] });
  const { page, dialog, see } = tab;
  const { keyboard } = page;
  const focused = () => page.evaluate(() => document.activeElement.textContent);
  const reach = async (text) => {
    await see(text);
    for (let presses = 0; (await focused()) !== text; presses++) {
      assert.ok(presses < 40, `Tab never reaches ${text}`);
      await keyboard.press("Tab");
    }
    await keyboard.press("Enter");
  };
  await reach("Topics");
  await reach("keyboard");
  await see("No messages yet");
  await keyboard.press("Shift+Tab");
  await reach("Send a message");
  await dialog.waitFor();
  for (const text of ["one\ntwo", "k1 k2", "", "", "soon\n"]) {
    await keyboard.press("Tab");
    await keyboard.type(text);
  }
  await see(/soon/, dialog.getByRole("alert"));
  await keyboard.press("Control+A");
  await keyboard.press("Backspace");
  await keyboard.press("Enter");
  await see(/^Sent \w+ to keyboard$/);
  const [message] = (await mq.read("keyboard")).messages;
  assert.deepEqual([message.text(), message.keys], ["one\ntwo", ["k1", "k2"]]);
  assert.equal(await focused(), "Send a message");

  await reach("one\ntwo");
  await see(message.id, dialog);
  await keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  assert.equal(await focused(), "one\ntwo");

  await reach("keyboard / typists");
  await reach("Seek");
  await reach("Dry run");
  await see("Nothing has changed yet");
  await reach("Seek");
  await see("Moved typists");
});

test("it asks for a token, and shows only what the token may see", PATIENT, async () => {
  using dir = scratchDir();
  writeFileSync(join(dir.path, "tokens"), "t-root\nt-mine consume mine\nt-read read\nt-monitor monitor\n");
  await using server = await startExecutable(["--token-file", join(dir.path, "tokens")], "t-root");
  for (const topic of ["mine", "theirs"]) await server.mq.send(topic, "x");
  await using tab = await openTab(server.url, { refusals: [401, 403] });
  const { page, see } = tab;
  const signIn = async (token) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  };
  const topics = tab.card("All topics").getByRole("link");
  await signIn("t-wrong");
  await see("does not know that token");
  await signIn("t-mine");
  await see("Limited access");
  await showsTexts(topics, ["mine"]);
  await tab.click("Sign out");
  await signIn("t-read");
  await showsTexts(topics, ["mine", "theirs"]);
  await tab.click("Sign out");
  await signIn("t-monitor");
  await see(/^Serving/);
  await see("lacks the right read", tab.card("Groups to watch"));
  await tab.click("Sign out");
  await signIn(" t-root ");
  await tab.go("topics");
  await page.reload();
  await showsTexts(topics, ["mine", "theirs"]);
  assert.doesNotMatch(tab.requests.join(), /t-root|t-mine/);
  assert.equal(await page.evaluate(() => localStorage.length + document.cookie.length), 0);
});

test("with 10,000 topics, every view takes few rows and few requests", PATIENT, async () => {
  await using server = await startExecutable();
  const name = (index) => `t${String(index).padStart(4, "0")}`;
  let made = 0;
  const make = async () => {
    while (made < 10_000) await server.mq.putGroup(name(made++), "g");
  };
  await Promise.all(Array.from({ length: 32 }, make));
  await using tab = await openTab(server.url);
  const { page, see } = tab;
  await see("first 500 of 10,000 groups");
  for (const link of await page.getByRole("navigation").getByRole("link").all()) {
    const title = await link.textContent();
    await link.click();
    await see(title, page.locator("h1"));
    if (!["Schedules", "Find", "Cluster"].includes(title)) await page.locator("tbody tr").first().waitFor();
    assert.ok((await page.locator("tbody tr").count()) <= 50, title);
  }
  await tab.go("topics");
  const links = page.locator("tbody a");
  const namesFrom = (first, length) => Array.from({ length }, (_, index) => name(first + index));
  await tab.click("Next");
  await showsTexts(links, namesFrom(50, 50));
  await page.getByRole("searchbox").fill("t999");
  await showsTexts(links, namesFrom(9990, 10));

  // Refreshes repeat a request, so it is the different ones that must be few.
  const calls = [...new Set(tab.requests)].filter((url) => url.includes("/v1/")).map((url) => new URL(url));
  assert.ok(calls.length <= 9, calls.join("\n"));
  for (const { pathname, searchParams, href } of calls)
    assert.ok(
      /^\/v1\/(status|cluster)$/.test(pathname) || Number(searchParams.get("limit") ?? Infinity) <= 500,
      href,
    );

  await server.mq.send("t9999", "the only message");
  await tab.go("disk");
  await tab.click("Look at all");
  await showsTexts(links.first(), ["t9999"]);
});

test("mounted under a prefix it works, and even its host cannot frame it", PATIENT, async () => {
  await using broker = await startBroker();
  await broker.mq.send("mounted", "under a prefix");
  const host = new Hono()
    .route("/admin/mq", createApp(broker.mq))
    .get("/framing", (context) => context.html('<iframe src="/admin/mq"></iframe>'));
  const listener = listen(host, { host: "127.0.0.1", port: 0 });
  await using _ = { [Symbol.asyncDispose]: () => listener.stop(200) };
  await using tab = await openTab(`${listener.url}/admin/mq`, { at: "topics?topic=mounted" });
  await tab.see("under a prefix");
  await tab.see(`${listener.url}/admin/mq/v1/topics/mounted/groups/workers/receive`);

  const framing = await tab.page.context().browser().newPage();
  const refused = framing.waitForEvent("console", (message) => message.text().includes("frame-ancestors"));
  await framing.goto(`${listener.url}/framing`);
  await refused;
  await framing.close();
});

test("Deno serves the same page from source, under a policy that allows nothing else", PATIENT, async () => {
  using dir = scratchDir();
  await using onDeno = await serve(["--dir", dir.path], { command: ON_DENO });
  const [page, compiled] = await Promise.all([fetch(onDeno.url), fetch((await shared).url)]);
  assert.equal(await page.text(), await compiled.text());
  const policy = page.headers.get("content-security-policy");
  assert.match(
    policy,
    /^default-src 'none'; script-src 'sha256-\S+'; style-src 'sha256-\S+'; connect-src 'self';/,
  );
});
