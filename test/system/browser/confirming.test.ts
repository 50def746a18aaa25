/** The console does no more than was confirmed, and says when it is waiting. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../../support/server.ts";
import {
  bodies,
  deadLetters,
  holdRequests,
  numbered,
  showsTexts,
  useBrowser,
  useExecutable,
} from "./support.ts";

const openTab = useBrowser();
const shared = useExecutable();

test(
  "two clicks on Redrive run one job, although the next row slides under the pointer",
  PATIENT,
  async () => {
    const { url, mq } = await shared;
    await deadLetters(mq, "twice", "g", bodies("a", "b", "c", "d"), "no");
    await using tab = await openTab(url, { at: "groups?topic=twice&group=g" });
    const { page } = tab;
    const first = page.getByRole("button", { name: "Redrive", exact: true }).first();
    await first.click();
    await showsTexts(page.locator(".preview"), ["b", "c", "d"]);
    // The second click of a double click, however late it comes.
    await first.click({ trial: true });
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    await first.click({ trial: true });
    assert.equal((await mq.group("twice", "g")).dead, 3);

    // A click of its own, as soon as the row has moved.
    await page.evaluate(() => {
      const list = document.querySelector("tbody");
      const press = () => list.querySelector(".row-actions button").click();
      const rows = new MutationObserver(() => {
        rows.disconnect();
        requestAnimationFrame(press);
      });
      rows.observe(list, { childList: true });
      press();
    });
    await showsTexts(page.locator(".preview"), ["c", "d"]);
    await first.click({ trial: true });
    assert.equal((await mq.group("twice", "g")).dead, 2);
  },
);

for (const verb of ["Discard", "Redrive"]) {
  test(`${verb} all takes those that it counted, and none that die later`, PATIENT, async () => {
    const { url, mq } = await shared;
    await deadLetters(mq, verb, "g", bodies("a", "b", "c"), "no");
    await using tab = await openTab(url, { at: `groups?topic=${verb}&group=g` });
    await tab.click(`${verb} all`);
    await tab.see("3 dead letters will be", tab.dialog);
    await deadLetters(mq, verb, "g", bodies(...numbered("late", 10)), "no");
    await tab.click(verb, tab.dialog);
    await tab.see(/^(Discarded|Redrove) 3 messages$/);
    await showsTexts(tab.page.locator(".preview"), numbered("late", 10));
  });
}

test("a seek whose count has grown asks again, and can be told not to", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putGroup("grown", "g");
  await using tab = await openTab(url, { at: "groups?topic=grown&group=g", refusals: [409] });
  const { page, dialog, see, click } = tab;
  await click("Seek");
  await page.getByLabel("Move to").selectOption("latest");
  await click("Dry run");
  await see("0 messages skipped", dialog);
  await mq.sendBatch("grown", bodies(...numbered("m", 40)));
  await click("Seek", dialog);
  await see("40 messages skipped", dialog);
  await see("Nothing was done", dialog);
  assert.equal((await mq.group("grown", "g")).lag, 40);
  // The count is the same, and one of the messages is not.
  const [done] = (await mq.receive("grown", "g")).messages;
  await mq.settle("grown", "g", { ack: [done.receipt] });
  await mq.send("grown", "in its place");
  await Promise.all([page.waitForResponse(/seek$/), click("Seek", dialog)]);
  await see("Nothing was done", dialog);
  assert.equal((await mq.group("grown", "g")).lag, 40);
  await mq.send("grown", "one more");
  await page.getByLabel("Go ahead even if more arrives").check();
  await click("Seek", dialog);
  await see("Moved g: 41 messages skipped");
});

test(
  "a seek back says that dead letters run again, and they leave the list as they succeed",
  PATIENT,
  async () => {
    const { url, mq } = await shared;
    await deadLetters(mq, "replay", "g", bodies("a", "b"), "no");
    await using tab = await openTab(url, { at: "groups?topic=replay&group=g" });
    const { page, dialog, see, click } = tab;
    await click("Seek");
    await page.getByLabel("Move to").selectOption("time");
    await see(/^Time in Asia\/(Kolkata|Calcutta)$/, dialog);
    await page.getByLabel("Move to").selectOption({ label: "The start of the last minute" });
    await click("Dry run");
    await see("2 messages replayed", dialog);
    await see(/2 dead letters.*run again, and leave the list/, dialog);
    await click("Seek", dialog);
    await see("Moved g");
    const [a] = (await mq.receive("replay", "g")).messages;
    await mq.settle("replay", "g", { ack: [a.receipt] });
    await showsTexts(page.locator(".preview"), ["b"]);
  },
);

test("Back closes a dialog, so that it cannot act on another topic", PATIENT, async () => {
  const { url, mq } = await shared;
  for (const topic of ["first", "second"]) await mq.putTopic(topic);
  await using tab = await openTab(url, { at: "topics?topic=first" });
  await tab.go("topics?topic=second");
  await tab.see("second", tab.page.locator("h1"));
  await tab.click("Send a message");
  assert.equal(await tab.page.getByLabel("Topic").inputValue(), "second");
  await tab.page.goBack();
  await tab.dialog.waitFor({ state: "detached" });
});

test("while the broker has a change, its dialog says so and cannot be cancelled", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putGroup("slow", "g");
  await using tab = await openTab(url, { at: "groups" });
  const { page, dialog, see, click } = tab;
  const changes = [
    ["Send a message", "Send", /\/slow\/(messages|batch|each)/, /^Sent \w+ to slow$/],
    ["Pause", "Pause", /\/pause$/, "Paused g"],
  ];
  for (const [opener, verb, request, outcome] of changes) {
    await tab.go("groups?topic=slow&group=g");
    await see("A group of");
    const release = await holdRequests(page, request);
    await click(opener);
    await click(verb, dialog);
    await see("Waiting for the broker", dialog);
    assert.ok(await dialog.getByRole("button", { name: "Cancel" }).isDisabled());
    for (let presses = 0; presses < 3; presses++) await page.keyboard.press("Escape");
    await page.goBack();
    await see("All groups");
    await see("Waiting for the broker", dialog);
    release();
    await see(outcome);
    await dialog.waitFor({ state: "detached" });
  }
  const { lag, paused } = await mq.group("slow", "g");
  assert.deepEqual([lag, paused], [1, true]);
});

test("a purge is held to its count, and an erasure takes one key or one message", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.sendBatch("gone", [...bodies("a", "b"), { body: "personal", keys: ["user-7"] }]);
  await using tab = await openTab(url, { at: "topics?topic=gone", refusals: [404, 409] });
  const { page, dialog, see, click } = tab;
  const rows = page.locator(".preview");
  await click("Erase by key");
  await page.getByLabel("Value").fill("user-7");
  await click("Count");
  await see('the key "user-7" will be erased: 1 message now', dialog);
  await mq.send("gone", "also personal", { keys: ["user-7"] });
  await click("Erase", dialog);
  await see("2 messages now", dialog);
  await click("Erase", dialog);
  await showsTexts(rows, ["b", "a"]);
  await click("b");
  await click("Erase", dialog);
  await click("Erase", page.getByRole("dialog", { name: "Erase a message" }));
  await showsTexts(rows, ["a"]);

  await click("Purge");
  await see("1 message will be removed", dialog);
  await mq.send("gone", "later", { delay: "1h" });
  await click("Purge", dialog);
  await see("2 messages will be removed", dialog);
  assert.equal((await mq.topic("gone")).messages, 1);
  await click("Purge", dialog);
  await see("Purged 2 messages");
  await see("Its messages have all expired or been removed");
});
