/** What the console shows is the broker's present answer, or says that it is not. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT, until } from "../../support/server.ts";
import {
  bodies,
  deadLetters,
  holdRequests,
  numbered,
  showsTexts,
  startExecutable,
  useBrowser,
  useExecutable,
} from "./support.ts";

const openTab = useBrowser();
const shared = useExecutable();

test("the same search is made again, and so is the same Find", PATIENT, async () => {
  const { url, mq } = await shared;
  const { id } = await mq.send("again", "prepared", { prepare: true, keys: ["k"] });
  await using tab = await openTab(url, { at: "topics?topic=again&key=k", refusals: [404] });
  await using finding = await openTab(url, { at: `find?id=${id}`, refusals: [404] });
  await tab.see("No message matches");
  await finding.see(/no message/i, finding.page.getByRole("alert"));
  // With its timers stopped, only the button can make the page ask.
  await finding.page.evaluate(() => Object.defineProperty(document, "hidden", { value: true }));
  await mq.commit(id);
  await tab.click("Search");
  await showsTexts(tab.page.locator(".preview"), ["prepared"]);
  await finding.click("Find");
  await showsTexts(finding.page.locator(".body"), ["prepared"]);
});

test("on a busy topic, Newer comes back to the same page, with a hint of what is new", PATIENT, async () => {
  const { url, mq } = await shared;
  const names = numbered("m", 60);
  await mq.sendBatch("busy", bodies(...names.slice(0, 50)));
  await using tab = await openTab(url, { at: "topics?topic=busy" });
  const { see, click } = tab;
  const rows = tab.page.locator(".preview");
  await click("Live tail");
  await mq.sendBatch("busy", bodies(...names.slice(50)));
  await showsTexts(rows, names.slice(35).reverse());
  await click("Live tail");
  await mq.sendBatch("busy", bodies(...numbered("new", 508)));
  await click("Older");
  await showsTexts(rows, names.slice(10, 35).reverse());
  await click("Newer");
  await see("508 newer messages");
  await showsTexts(rows, names.slice(35).reverse());
  await click("Show the newest");
  await showsTexts(rows.first(), ["new507"]);

  // A change loads the newest page again, which the older ones no longer lead back to.
  await click("Older");
  await showsTexts(rows.first(), ["new482"]);
  await click("Send a message");
  await click("Send", tab.dialog);
  await showsTexts(rows.first(), ["(blank)"]);
});

test("a job that dies again shows its new error, with a traceback's last line", PATIENT, async () => {
  const { url, mq } = await shared;
  await deadLetters(mq, "relapse", "g", bodies("a"), "the old error");
  await using tab = await openTab(url, { at: "groups?topic=relapse&group=g" });
  await tab.see("the old error");
  await mq.redrive("relapse", "g");
  const [{ receipt }] = (await mq.receive("relapse", "g")).messages;
  const error = `Traceback:\n${'  File "job.py", line 7\n'.repeat(80)}KeyError: 'card'\n`;
  await mq.settle("relapse", "g", { dead: [{ receipt, error }] });
  await showsTexts(tab.card("Dead letters").locator(".last-error div"), [
    "Traceback:",
    "…",
    "KeyError: 'card'",
  ]);
});

test(
  "in an outage old figures are marked, and a page that failed loads once it is over",
  PATIENT,
  async () => {
    const { url, mq } = await shared;
    const names = numbered("m", 30);
    await mq.sendBatch("outage", bodies(...names));
    await using tab = await openTab(url, {
      at: "topics?topic=outage",
      refusals: ["ERR_INTERNET_DISCONNECTED"],
    });
    const { page, see, click } = tab;
    await see("m29");
    await page.context().setOffline(true);
    await click("Older");
    await see(/What is shown is from \d\d:\d\d:\d\d/);
    await tab.card("Newest messages").getByRole("alert").waitFor();
    await showsTexts(page.locator(".preview"), []);
    await page.context().setOffline(false);
    await showsTexts(page.locator(".preview"), names.slice(0, 5).reverse());
    await showsTexts(page.getByRole("alert"), []);
  },
);

test(
  "a broker that hangs is not shown as serving, and no page is passed over meanwhile",
  PATIENT,
  async () => {
    const { url, mq } = await shared;
    await mq.sendBatch(
      "hung",
      numbered("m", 80).map((body) => ({ body, keys: ["k"] })),
    );
    await using tab = await openTab(url, { at: "topics?topic=hung&key=k" });
    const { page, see, click } = tab;
    await click("Next");
    await see("m25");
    const release = await holdRequests(page, /\/v1\//);
    await click("Previous");
    await page.getByRole("button", { name: "Next" }).click({ force: true });
    await see("Not answering");
    await see("The broker is slow to answer. What is shown is from");
    release();
    await showsTexts(page.locator(".preview").first(), ["m0"]);
  },
);

test("a deleted group loses its figures and its buttons", PATIENT, async () => {
  const { url, mq } = await shared;
  await deadLetters(mq, "deleted", "g", bodies("a"), "no");
  await using tab = await openTab(url, { at: "groups?topic=deleted&group=g", refusals: [404] });
  await tab.see("Redrive all");
  await mq.deleteGroup("deleted", "g");
  await tab.see("has no group");
  await showsTexts(tab.page.locator("main button"), []);
});

test("expiry is said: of a group's messages, of a page, and of a whole topic", PATIENT, async () => {
  await using server = await startExecutable();
  const { url, mq } = server;
  await mq.putGroup("brief", "g");
  await mq.sendBatch("brief", bodies(...numbered("m", 160)));
  await mq.send("later", "not yet", { delay: "1h" });
  await using tab = await openTab(url, { at: "topics?topic=brief" });
  const { page, see, click } = tab;
  await see("m159");
  await mq.putTopic("brief", { retention: "1s" });
  await until(async () => (await mq.clean()) && (await mq.group("brief", "g")).expired === 160);
  await see("Messages have gone since");
  await click("Older");
  await see("The older messages have expired");
  await click("Show the newest");
  await see("Its messages have all expired");
  await showsTexts(tab.card("Groups").locator(".badge"), ["160 expired"]);
  await tab.go("groups?topic=brief&group=g");
  await see("160 messages expired before this group had settled them");
  assert.equal(await page.getByText("Caught up").count(), 0);

  await tab.go("topics?topic=later");
  await see("No message is due yet");
  await see("not yet", tab.card("Delayed messages"));
  await mq.purge("later");
  await mq.send("later", "in its place", { delay: "1h" });
  await see("in its place", tab.card("Delayed messages"));
});

test(
  "a segment that was ended early counts what it holds, and the log says what keeps it",
  PATIENT,
  async () => {
    const notNow = (new Date().getHours() + 12) % 24;
    const settings = ["--retention", "2s", "--keep-unconsumed", "--delete-when", `${notNow}`];
    await using server = await startExecutable([
      ...settings,
      "--clean-delay",
      "0s",
      "--clean-interval",
      "200ms",
    ]);
    await server.mq.putGroup("quiet", "stalled");
    await server.mq.send("quiet", "x".repeat(2_000_000));
    await using tab = await openTab(server.url, { at: "log" });
    await tab.see("Oldest segment expired, and is held back until the cleaner's hour");
    assert.ok((await server.mq.status()).positions.flushed >= 2 ** 30);
    await tab.see("1.9 MiB safe on disk");
    await tab.see("stalled", tab.card("Groups that still need old messages"));

    await tab.click("Delete expired segments");
    await tab.click("Delete", tab.dialog);
    await tab.see("Deleted 1 segment");
    await server.mq.send("quiet", "x".repeat(10_000));
    await tab.go("disk");
    await showsTexts(tab.card("Largest topics").locator("td:nth-child(5)"), ["1.9 MiB"]);
    await tab.see(/^(9\.9|10) KiB$/, tab.card("Largest topics").locator("td:nth-child(4)"));
  },
);

test("the overview shows a paused backlog among groups with a few dead letters", PATIENT, async () => {
  await using server = await startExecutable();
  const { url, mq } = server;
  for (const topic of numbered("a", 6)) await deadLetters(mq, topic, "g", bodies("x", "y"), "no");
  await mq.putGroup("z", "held");
  await mq.pause("z", "held");
  await mq.sendBatch("z", bodies(...numbered("m", 10_000)));
  await using tab = await openTab(url);
  await showsTexts(tab.card("Groups to watch").locator("tbody a"), [
    "z / held",
    ...numbered("a", 5).map((topic) => `${topic} / g`),
  ]);
});

test("the URL holds the search and the open message, in any zone", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.sendBatch("linked", [{ body: "other" }, { body: "wanted", keys: ["k&=1"] }]);
  await deadLetters(mq, "linked-dead", "g", bodies("dead"), "its error");
  await using tab = await openTab(url, { at: "topics?topic=linked" });
  const { page, click } = tab;
  const copy = () => openTab(url, { at: page.url().split("#/")[1], timezoneId: "America/Lima" });
  await page.getByLabel("Key", { exact: true }).fill("k&=1");
  await page.getByLabel("From").fill("2020-01-01T10:30");
  await click("Search");
  await showsTexts(page.locator(".preview"), ["wanted"]);
  await click("wanted");
  await tab.dialog.waitFor();
  await using second = await copy();
  await showsTexts(second.dialog.locator(".body"), ["wanted"]);
  await second.click("Close");
  await showsTexts(second.page.locator(".preview"), ["wanted"]);
  assert.equal(await second.page.getByLabel("From").inputValue(), "2020-01-01T00:00");
  assert.doesNotMatch(second.page.url(), /message=/);

  await tab.go("groups?topic=linked-dead&group=g");
  await click("dead");
  await tab.dialog.waitFor();
  await using third = await copy();
  await third.see("its error", third.dialog);
});
