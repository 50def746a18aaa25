import assert from "node:assert/strict";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { connect } from "../../../src/client/index.ts";
import { scratchDir, serve, until } from "../../support/server.ts";

const WAIT_MS = 20_000;

/** One Chromium for a file's tests. It returns the function that opens a tab in it. */
export function useBrowser() {
  const launched = chromium.launch({ executablePath: "/usr/bin/chromium" });
  after(async () => (await launched).close());
  return async (url, options) => openTab(await launched, url, options);
}

/**
 * Disposing fails the test if the page called outside `url`, or logged anything but a refusal whose status or fault is among
 * `refusals`. A breach of the page's policy is logged too.
 */
async function openTab(browser, url, { at = "", refusals = [], ...options } = {}) {
  const context = await browser.newContext({ timezoneId: "Asia/Kolkata", ...options });
  context.setDefaultTimeout(WAIT_MS);
  const page = await context.newPage();
  const requests = [];
  const complaints = [];
  context.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => complaints.push(error.stack));
  page.on("console", (message) => {
    const [, status, fault] = /responded with a status of (\d+)|net::(\w+)/.exec(message.text()) ?? [];
    if (!refusals.includes(fault ?? Number(status))) complaints.push(message.text());
  });
  await page.goto(`${url}#/${at}`);
  const dialog = page.getByRole("dialog");
  return {
    page,
    dialog,
    requests,
    go: (place) => page.goto(`${url}#/${place}`),
    see: (text, within = page) => within.getByText(text).first().waitFor(),
    click: (name, within = page) => within.getByRole("button", { name, exact: true }).click(),
    card: (name) => page.getByRole("region", { name }),
    async [Symbol.asyncDispose]() {
      await context.close();
      assert.deepEqual(complaints, []);
      assert.deepEqual(
        requests.filter((each) => each !== url && !each.startsWith(`${url}/`)),
        [],
      );
    },
  };
}

/** The compiled executable on a new store, with a client. */
export async function startExecutable(args = [], token = undefined) {
  const dir = scratchDir();
  const server = await serve(["--dir", dir.path, "--flush", "async", ...args]);
  return {
    url: server.url,
    mq: connect(server.url, { token }),
    async [Symbol.asyncDispose]() {
      await server[Symbol.asyncDispose]();
      dir[Symbol.dispose]();
    },
  };
}

/** Waits until the elements hold exactly these texts. */
export async function showsTexts(locator, expected) {
  const deadline = Date.now() + WAIT_MS;
  let texts = [];
  await until(async () => {
    texts = await locator.allTextContents();
    return JSON.stringify(texts) === JSON.stringify(expected) || Date.now() > deadline;
  });
  assert.deepEqual(texts, expected);
}

/** Sends the messages, and has the group give each up with that error. */
export async function deadLetters(mq, topic, group, messages, error) {
  const sent = await mq.sendBatch(topic, messages);
  const received = await mq.receive(topic, group, { max: messages.length });
  await mq.settle(topic, group, { dead: received.messages.map(({ receipt }) => ({ receipt, error })) });
  return sent;
}

export const bodies = (...texts) => texts.map((body) => ({ body }));

export const numbered = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}${index}`);

/** What a `datetime-local` field takes, in the tabs' zone. It leaves out seconds that are zero. */
export const inKolkata = (timeMs) =>
  new Date(timeMs + 5.5 * 3_600_000).toISOString().slice(0, 19).replace(/:00$/, "");

/** One executable for those of a file's tests that keep to a topic of their own. */
export function useExecutable() {
  const started = startExecutable();
  after(async () => (await started)[Symbol.asyncDispose]());
  return started;
}

/** Holds the page's matching requests back until the function that it returns is called. */
export async function holdRequests(page, pattern) {
  const { promise, resolve } = Promise.withResolvers();
  await page.route(pattern, (route) => promise.then(() => route.continue()));
  return resolve;
}
