import { cpSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test as unlimitedTest } from "node:test";
import { PATIENT, scratchDir, until } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";

export const DAY = 86_400_000;

/** A wait on a clock that nobody moves never ends, and Deno sets no limit of its own. */
export const test = (name, body) => unlimitedTest(name, PATIENT, body);

/** Keeps the clock moving: a task that was at the disk during one advance sets its next timer after it. */
export function advanceUntil(r, condition) {
  return until(async () => {
    await r.clock.advance(250);
    return condition();
  });
}

export const bodies = (messages) => messages.map((message) => message.text());
export const receipts = (messages) => messages.map((message) => message.receipt);

export async function take(mq, options = {}, group = "g") {
  return (await mq.receive("t", group, { max: 1000, ...options })).messages;
}

export async function settle(mq, verb, messages, more = {}) {
  const list = verb === "ack" ? receipts(messages) : messages.map(({ receipt }) => ({ receipt, ...more }));
  return (await mq.settle("t", "g", { [verb]: list })).failed.map(({ code }) => code);
}

export async function counts(mq) {
  const { lag, leased, retrying, dead, expired } = await mq.group("t", "g");
  return { lag, leased, retrying, dead, expired };
}

export const NONE = { lag: 0, leased: 0, retrying: 0, dead: 0, expired: 0 };

/** Lets all that is in the log expire, and deletes it. */
export async function outliveRetention(r) {
  r.skip(r.mq.store.cleaner.retentionMs + 1);
  return (await r.mq.clean()).deletedSegments;
}

/** Starts again from the files as `kill -9` would leave them now: with no last snapshot. */
export async function crash(r, changes = {}) {
  using image = scratchDir();
  copyLog(r.path, image.path);
  await r.restart(changes, () => {
    rmSync(r.path, { recursive: true });
    cpSync(image.path, r.path, { recursive: true });
  });
}

/** The log and its archive alone. The derived files change in the background, and a start needs none of them. */
function copyLog(from, to) {
  for (const name of ["commitlog", "keelmq/format", "keelmq/archive"].filter((each) =>
    existsSync(join(from, each)),
  ))
    cpSync(join(from, name), join(to, name), { recursive: true });
}

/** A second broker, on a copy of the log alone. */
export async function rebuilt(r) {
  const dir = scratchDir();
  copyLog(r.path, dir.path);
  const mq = await openBroker(dir.path, {}, { clock: r.clock });
  return {
    mq,
    async [Symbol.asyncDispose]() {
      await mq.close();
      dir[Symbol.dispose]();
    },
  };
}
