/** Jobs, workers, schedules, limits and policies. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../../support/server.ts";
import { bodies, showsTexts, useBrowser, useExecutable } from "./support.ts";

const openTab = useBrowser();
const shared = useExecutable();

test("jobs are listed by state, promoted and removed", PATIENT, async () => {
  const { url, mq } = await shared;
  const [running, failing, waiting] = await mq.sendBatch("listed", bodies("a", "b", "c"));
  const delayed = await mq.send("listed", "d", { delay: "1h" });
  const [, second] = (await mq.receive("listed", "g", { max: 2, worker: "host-1", lease: "1h" })).messages;
  await mq.settle("listed", "g", { retry: [{ receipt: second.receipt, delay: "1h", error: "timed out" }] });
  await using tab = await openTab(url, { at: "groups?topic=listed&group=g" });
  const { dialog, see, click } = tab;
  const jobs = tab.card("Jobs");
  const ids = jobs.getByRole("link");
  await showsTexts(tab.card("Workers").locator("td:not(:last-child)"), ["host-1", "1"]);
  for (const [state, { id }] of Object.entries({ waiting, leased: running, retrying: failing, delayed })) {
    await click(state, jobs);
    await showsTexts(ids, [id]);
  }
  await tab.page.reload();
  await click("Promote", jobs);
  await see("for every group of listed", dialog);
  await click("Promote", dialog);
  await see("No job is delayed");
  await click("waiting", jobs);
  await showsTexts(ids, [waiting.id, delayed.id]);
  await click("Remove", jobs.getByRole("row").nth(1));
  await see(waiting.id, dialog);
  await click("Remove", dialog);
  await showsTexts(ids, [delayed.id]);
  assert.equal((await mq.job("listed", "g", waiting.id)).state, "skipped");
});

test(
  "a job's story is followed from its id, through an error and progress to its result",
  PATIENT,
  async () => {
    const { url, mq } = await shared;
    await mq.putGroup("story", "g");
    const { id } = await mq.send("story", { total: 42 });
    await using tab = await openTab(url, { at: `find?id=${id}` });
    const { page, see } = tab;
    const take = async () => (await mq.receive("story", "g", { worker: "host-2" })).messages[0].receipt;
    const shows = (state) => showsTexts(page.locator("main .badge"), [state]);
    await shows("waiting");
    await tab.card("What became of it").getByRole("link").click();
    await mq.settle("story", "g", { dead: [{ receipt: await take(), error: "No such card" }] });
    await shows("dead");
    await see("No such card");
    await tab.click("Redrive");
    await tab.click("Redrive", tab.dialog);
    await shows("waiting");
    const receipt = await take();
    await mq.settle("story", "g", { extend: [{ receipt, progress: { percent: 60 } }] });
    await see('"percent": 60');
    await see("host-2");
    await mq.settle("story", "g", { ack: [{ receipt, result: { paid: true } }] });
    await shows("done");
    await see('"paid": true');
    await showsTexts(page.locator(".heading button"), []);
  },
);

test("limits and a policy are edited, and what was not touched is not sent", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putGroup("edited", "g", { timeout: "1m" });
  await using tab = await openTab(url, { at: "groups?topic=edited&group=g", refusals: [400] });
  const { dialog, see, click } = tab;
  const fill = (label, text) => dialog.getByLabel(label, { exact: true }).fill(text);
  await click("Edit limits");
  await fill("Rate for each key", "fast");
  await click("Review");
  await see('Rate for each key is "fast", which is not a rate', dialog);
  await fill("Rate for each key", "10/sec");
  await fill("Jobs at once", "0");
  await fill("Timeout", "");
  await click("Review");
  await click("Save");
  await see(/Jobs at once is 0/, dialog.getByRole("alert"));
  await fill("Jobs at once", "4");
  await click("Review");
  await see(/Jobs at once: no limit → 4\s.*Timeout: 1m → none/s, dialog);
  await mq.putGroup("edited", "g", { maxAttempts: 3 });
  await click("Save");
  await see("10/1s", tab.card("Settings"));
  const { keyRate, maxLeased, timeout, maxAttempts } = await mq.group("edited", "g");
  assert.deepEqual([keyRate, maxLeased, timeout, maxAttempts], [{ max: 10, per: 1000 }, 4, null, 3]);

  await tab.go("topics?topic=edited");
  await click("Edit policy");
  await fill("Retention", "30");
  await click("Review");
  await see("Retention is 30, with no unit", dialog);
  await fill("Retention", "6M");
  await click("Review");
  await see("could mean minutes or months", dialog);
  await mq.send("edited", "x".repeat(2000));
  await fill("Retention", "1ms");
  await fill("Largest size", "1KiB");
  await click("Review");
  await see(/over that size already.*older than that already/s, dialog);
  await fill("Retention", "30d");
  await fill("Largest size", "2GiB");
  await dialog.getByLabel("Unconsumed messages").selectOption("true");
  await click("Review");
  await see("Retention: as the store → 30d", dialog);
  await click("Save");
  await see("kept 30 d, keeps unconsumed, at most 2 GiB");
});

test("schedules are listed with their next time, and deleted", PATIENT, async () => {
  const { url, mq } = await shared;
  await mq.putSchedule("reports", "nightly", { cron: "0 2 * * *", zone: "Europe/Berlin", body: "report" });
  await mq.putSchedule("reports", "sweep", { every: "2h", body: "sweep" });
  await using tab = await openTab(url, { at: "schedules" });
  const rows = tab.page.locator("tbody tr");
  await tab.see("0 2 * * * in Europe/Berlin", rows.first());
  await tab.see("in 2 h", rows.last());
  await tab.click("Delete", rows.last());
  await tab.click("Delete", tab.dialog);
  await tab.see("Deleted sweep");
  assert.deepEqual(
    (await mq.schedules()).map(({ name }) => name),
    ["nightly"],
  );
});
