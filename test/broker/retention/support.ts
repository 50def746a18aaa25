import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { dumpRecords } from "../../../src/store/offline/dump.ts";

export const MINUTE = 60_000;

/** From the oldest that is left. */
export async function visible(mq, topic = "t", queue = 0) {
  const messages = [];
  for (let page = await mq.read(topic, { queue, limit: 1000 }); ; ) {
    messages.push(...page.messages);
    if (page.nextOffset >= page.maxOffset) return messages;
    page = await mq.read(topic, { queue, offset: page.nextOffset, limit: 1000 });
  }
}

export const texts = async (mq, topic = "t") => (await visible(mq, topic)).map((message) => message.text());

export const archiveOf = async (mq) => (await mq.status()).archive;

/** Ends the active segment and buries it under messages that expire at once, so that a clean retires all before it. */
export async function retireAll(r) {
  await r.mq.putTopic("filler", { retention: 1 });

  const { start, end } = r.mq.store.log;
  const body = "f".repeat(Math.min(100_000, r.mq.store.segmentBytes / 5));
  while (r.mq.store.log.end - end < 2 * (end - start)) await r.mq.send("filler", body);
  r.skip(2);
  await r.mq.clean();
  if (r.mq.store.log.start < end)
    throw new Error(`The log still starts at ${r.mq.store.log.start}, below ${end}`);
}

/** The files under a stopped store that have these bytes, as they are or in an archived record. */
export async function filesWith(directory, text) {
  const found = readdirSync(directory, { recursive: true }).filter((name) => {
    const path = join(directory, name);
    return statSync(path, { throwIfNoEntry: false })?.isFile() && readFileSync(path).includes(text);
  });
  for await (const record of dumpRecords(directory))
    if (
      (
        Buffer.from(record.bodyBase64, "base64") + JSON.stringify([record.attachment, record.properties])
      ).includes(text)
    )
      found.push(
        `${record.topic}: ${Buffer.from(record.bodyBase64, "base64")
          .toString()
          .match(new RegExp(`.{0,80}${text}.{0,40}`))}`,
      );
  return found;
}
