/** The paths that a client's frames and reads take in a broker, without the HTTP between. */
import assert from "node:assert/strict";
import type { Message, Sent } from "../../src/api/types.ts";
import type { Broker } from "../../src/broker/broker.ts";
import { SentFrame } from "../../src/broker/sending/sent-frame.ts";
import { Frame, FrameWriter } from "../../src/client/frame.ts";
import { RawMessage, Records } from "../../src/client/records.ts";
import { SentTable } from "../../src/client/sent-table.ts";
import { recordsAnswer } from "../../src/http/records.ts";

/** Naming a queue would take a frame off its fast path. This key is in queue 0 of any topic of up to six queues. */
const IN_FIRST_QUEUE = "o14";

export async function sendAsFrame(
  broker: Broker,
  topic: string,
  batch: readonly { body: string; keys: string[] | undefined }[],
  requestKey: string,
): Promise<Sent[]> {
  const frame = new FrameWriter();
  for (const { body, keys } of batch) frame.add(body, JSON.stringify({ keys, orderKey: IN_FIRST_QUEUE }));
  const results = await broker.sendFrame(topic, new SentFrame(new Frame(frame.finish())), true, {
    requestKey,
  });
  return results instanceof SentTable ? results.results() : (results as Sent[]);
}

export async function readAsRecords(broker: Broker, topic: string): Promise<{ messages: Message[] }> {
  const page = await broker.readRaw(topic, { limit: 1000 });
  if (!("records" in page)) return page;
  const records = Records.check(new Uint8Array(recordsAnswer(page.records, {}).body as Uint8Array).buffer);
  assert.ok(records, "A damaged record was given out");
  return { messages: records.starts.map((at) => new RawMessage(topic, records, at)) };
}
