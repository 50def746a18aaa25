/** The client of the bare server. Like keelmq's, it merges sends and asks for pages ahead. */
import { Buffer } from "node:buffer";
import { MIB } from "../../src/runtime/units.ts";
import { checksumOf, HEADER } from "../../src/store/format/record.ts";
import type { Connection, LogClient } from "../log-client.ts";

type Page = Awaited<ReturnType<LogClient["read"]>>;

const MERGED_BYTES = MIB;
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

  async function call(path: string, body?: Buffer<ArrayBuffer>): Promise<Buffer> {
    const response = await fetch(url + path, { method: "POST", body, proxy: false } as RequestInit);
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
    client: { send, read, sendBatch: (_topic, messages) => append(messages.map(({ body }) => body)) },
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
