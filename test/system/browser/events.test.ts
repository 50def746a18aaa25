import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Hono } from "hono";
import { createApp } from "../../../src/http/index.ts";
import { BrokerError } from "../../../src/runtime/errors.ts";
import { listen } from "../../../src/transport/listen.ts";
import { PATIENT, ROOT, startBroker, until } from "../../support/server.ts";
import { useBrowser } from "./support.ts";

const openTab = useBrowser();

/** A site with a blank page, the broker's routes behind a token, and a route of its own that hands out tickets. */
async function startSite(ttl) {
  const broker = await startBroker();
  const { mq } = broker;
  await mq.send("orders", "before");
  const state = { failure: undefined, tickets: 0 };
  const unlessFailing =
    (name) =>
    (...args) =>
      state.failure ? Promise.reject(state.failure) : mq[name](...args);
  const routes = createApp(
    { topic: unlessFailing("topic"), read: unlessFailing("read") },
    { token: "t-root" },
  );
  const site = new Hono()
    .get("/", (context) => context.html('<link rel="icon" href="data:,">'))
    .post("/orders-ticket", () => {
      state.tickets++;
      const init = {
        method: "POST",
        headers: { authorization: "Bearer t-root" },
        body: JSON.stringify({ ttl }),
      };
      return routes.request("/v1/topics/orders/events/ticket", init);
    })
    .route("/", routes);
  const listener = listen(site, { host: "127.0.0.1", port: 0 });
  return Object.assign(state, {
    mq,
    url: listener.url,
    async [Symbol.asyncDispose]() {
      await listener.stop(200);
      await broker[Symbol.asyncDispose]();
    },
  });
}

test("a browser's EventSource gets in with a ticket, and outlasts a 503", PATIENT, async () => {
  await using site = await startSite("1m");
  await using tab = await openTab(site.url);
  await tab.page.evaluate(async () => {
    const { ticket } = await (await fetch("/orders-ticket", { method: "POST" })).json();
    const source = new EventSource(`/v1/topics/orders/events?ticket=${ticket}`);
    globalThis.seen = [];
    source.onmessage = ({ data }) => seen.push(JSON.parse(data).body);
    source.addEventListener("problem", ({ data }) => seen.push(JSON.parse(data).code));
    await new Promise((resolve) => source.addEventListener("position", resolve));
  });
  site.failure = new BrokerError("no_leader", { problem: "No leader" });
  // The first problem ends the stream, and the second answers the reconnect.
  await tab.page.waitForFunction("seen.length === 2");
  await site.mq.send("orders", "meanwhile");
  site.failure = undefined;
  await tab.page.waitForFunction("seen.length === 3");
  assert.deepEqual(await tab.page.evaluate("seen"), ["no_leader", "no_leader", "meanwhile"]);
  assert.doesNotMatch(tab.requests.join(), /t-root/);
});

test("the manual's page renews its ticket, and misses nothing in between", PATIENT, async () => {
  await using site = await startSite("2s");
  await using tab = await openTab(site.url, { refusals: [401] });
  const [, script] = /```js browser\n(.*?)```/s.exec(readFileSync(join(ROOT, "docs/http.md"), "utf8"));
  const opened = tab.page.waitForResponse(/events\?/);
  await tab.page.evaluate(
    `globalThis.seen = []; const show = ({ body }) => seen.push(body);
    ${script.replace("https://mq.example.com:7480", site.url)}`,
  );
  await (await opened).finished();
  await site.mq.send("orders", "between tickets");
  await until(() => site.tickets === 2);
  await tab.page.waitForFunction("seen.length > 0");
  assert.deepEqual(await tab.page.evaluate("seen"), ["between tickets"]);
});
