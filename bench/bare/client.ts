/** The client of the bare server. Like keelmq's, and over the same connections, it merges sends and batches, and asks for pages ahead. */
import { Buffer } from "node:buffer";
import { HEADER } from "../../src/api/record/fields.ts";
import { carriersToBroker } from "../../src/client/runtime-carriers.ts";
import { MIB } from "../../src/runtime/units.ts";
import { checksumOf } from "../../src/store/format/record.ts";
import type { Connection, LogClient } from "../log-client.ts";

type Page = Awaited<ReturnType<LogClient["read"]>>;

const MERGED_BYTES = MIB / 2;
const PAGES_AHEAD = 2;

function decode(records: Buffer, offset: number): Page {
  const messages = [];
  for (let at = 0; at < records.length; at += records.readInt32BE(at + HEADER.at.totalBytes)) {
    const start = at + HEADER.sizeBytes;
    const body = records.subarray(start, start + records.readInt32BE(at + HEADER.at.bodyBytes));
    if (checksumOf(body) !== records.readInt32BE(at + HEADER.at.bodyChecksum))
      throw new Error("Wrong checksum");
    messages.push({ body });
  }
  return { messages, nextOffset: offset + messages.length };
}

export function connectBare(url: string): Connection {
  const ahead = new Map<number, Promise<Page>>();
  let merging: { bodies: Uint8Array[]; stored: Promise<void> } | undefined;
  let stored = 0;
  const { prompt } = carriersToBroker(new URL(url), undefined);
  const { signal } = new AbortController();

  async function call(path: string, body?: Buffer<ArrayBuffer>): Promise<Buffer> {
    const response = await prompt(url + path, {
      method: "POST",
      headers: {},
      body,
      signal,
      redirect: "manual",
    });
    if (!response.ok) throw new Error(`The bare server answered ${path} with ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  }

  async function append(bodies: readonly Uint8Array[]): Promise<void> {
    await call(`/append/${bodies[0]?.length}`, Buffer.concat(bodies));
    stored += bodies.length;
  }

  /** What is sent in one run of microtasks goes in one request. */
  function send(_topic: string, body: Uint8Array): Promise<void> {
    if (!merging || merging.bodies.length * body.length >= MERGED_BYTES) {
      const bodies: Uint8Array[] = [];
      const sendAll = (): Promise<void> => {
        if (merging?.bodies === bodies) merging = undefined;
        return append(bodies);
      };
      merging = { bodies, stored: Promise.resolve().then(sendAll) };
    }
    merging.bodies.push(body);
    return merging.stored;
  }

  function sendBatch(topic: string, messages: readonly { body: Uint8Array }[]): Promise<unknown> {
    return Promise.all(new Set(messages.map(({ body }) => send(topic, body))));
  }

  async function fetchPage(offset: number, limit: number): Promise<Page> {
    return decode(await call(`/read/${offset}/${limit}`), offset);
  }

  function read(_topic: string, { offset, limit }: { offset: number; limit: number }): Promise<Page> {
    const page = ahead.get(offset) ?? fetchPage(offset, limit);
    ahead.delete(offset);
    for (let next = offset + limit; next <= offset + PAGES_AHEAD * limit && next < stored; next += limit) {
      if (!ahead.has(next)) ahead.set(next, fetchPage(next, limit));
    }
    return page;
  }

  return {
    client: { send, read, sendBatch },
    async mark(): Promise<number> {
      await Promise.all(ahead.values());
      ahead.clear();
      await call("/rewind");
      stored = 0;
      return 0;
    },
    async [Symbol.asyncDispose](): Promise<void> {},
  };
}
