/** Sending a message, reading it and saving it. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../../support/server.ts";
import { numbered, showsTexts, useBrowser, useExecutable } from "./support.ts";

const openTab = useBrowser();
const shared = useExecutable();

test("the form reads what people type, refuses in its own words, and gives the id", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putTopic("typed");
  const permissions = ["clipboard-read", "clipboard-write"];
  await using tab = await openTab(url, { at: "topics?topic=typed", refusals: [400], permissions });
  const { page, dialog, see, click } = tab;
  await click("Send a message");
  await dialog.getByLabel("Keys").fill("a-1, b-2");
  await dialog.getByLabel("Delay").fill("30");
  await click("Send", dialog);
  await see("Delay is 30, with no unit; write it like 30s", dialog);
  await dialog.getByLabel("Delay").fill("30m");
  await dialog.getByLabel("Order key").fill("a\x01b");
  await click("Send", dialog);
  await see(/Order key/, dialog.getByRole("alert"));
  await dialog.getByLabel("Order key").fill("");
  await click("Send", dialog);
  await click("Copy id");
  const { keys, dueAt, storedAt } = await mq.get(await page.evaluate(() => navigator.clipboard.readText()));
  assert.deepEqual([keys, Math.round((dueAt - storedAt) / 60_000)], [["a-1", "b-2"], 30]);

  await page.getByLabel("From").fill("2021-01-01T00:00");
  await page.getByLabel("Until").fill("2020-01-01T00:00");
  await click("Search");
  await see("Until is earlier than From");
});

test("JSON is indented with no digit changed, and a download has an extension", PATIENT, async () => {
  const { url, mq } = await shared;
  const json = '{"id":12345678901234567890,"note":"a, {b}: \\"c\\"","none":[],"lines":[1.0]}';
  const sent = await mq.sendBatch("saved", [
    { body: json },
    { body: "<script>", contentType: "text/html" },
    { body: new Uint8Array([0xff]) },
    { body: "a,b", contentType: "Text/CSV; charset=utf-8" },
  ]);
  await using tab = await openTab(url, { at: `find?id=${sent[0].id}` });
  await showsTexts(tab.page.locator(".body"), [
    '{\n  "id": 12345678901234567890,\n  "note": "a, {b}: \\"c\\"",\n  "none": [],\n  "lines": [\n    1.0\n  ]\n}',
  ]);
  for (const [index, extension] of ["json", "txt", "bin", "csv"].entries()) {
    const { id } = sent[index];
    await tab.go(`find?id=${id}`);
    await tab.see(id);
    const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.click("Download")]);
    assert.equal(download.suggestedFilename(), `${id}.${extension}`);
  }
});

test("on a phone, a topic's messages and their keys are on the first screen", PATIENT, async () => {
  const { url, mq } = await shared;
  for (const group of numbered("g", 5)) await mq.putGroup("phone", group);
  await mq.send("phone", "hello", { keys: ["order-17"] });
  const viewport = { width: 360, height: 640 };
  await using tab = await openTab(url, { at: "topics?topic=phone", viewport });
  await tab.see("g4");
  const key = await tab.page.getByText("order-17").filter({ visible: true }).boundingBox();
  assert.ok(key.y + key.height <= viewport.height, `The key is ${key.y} px down`);
  await tab.click("Filter");
  await tab.page.getByLabel("Key", { exact: true }).fill("other");
  await tab.click("Search");
  await tab.see("No message matches");
});
