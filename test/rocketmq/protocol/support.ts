/** A RocketMQ client of the plainest kind. It shares no code with the server's codec. */
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { loneShard } from "../../../src/broker/shard-map.ts";
import { HTTP_SETTINGS } from "../../../src/http/settings.ts";
import { prepareRocketmqServer } from "../../../src/rocketmq/protocol/server.ts";
import { ROCKETMQ_SETTINGS } from "../../../src/rocketmq/protocol/settings.ts";
import { parseSettings } from "../../../src/runtime/settings.ts";
import { scratchDir, until } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";

export function prepare(settings = {}) {
  return prepareRocketmqServer(
    parseSettings({ ...HTTP_SETTINGS, ...ROCKETMQ_SETTINGS }, { rocketmqPort: 0, ...settings }),
  );
}

/** A broker that answers on a free port. Without `path` it has a store of its own. */
export async function startRig({ settings = {}, broker = {}, clock = undefined, path = undefined } = {}) {
  const parts = new AsyncDisposableStack();
  const dir = path ?? parts.use(scratchDir()).path;
  const mq = parts.use(await openBroker(dir, broker, clock ? { clock } : {}));
  const server = parts.use(await prepare(settings)(loneShard(mq), clock));
  return {
    mq,
    port: server.brokerPort,
    client: async (options = {}) => parts.use(await Client.open(server.brokerPort, options)),
    [Symbol.asyncDispose]: () => parts.disposeAsync(),
  };
}

const int = (value, bytes = 4) => {
  const buffer = Buffer.alloc(bytes);
  buffer.writeIntBE(value, 0, bytes);
  return buffer;
};
const sized = (text, bytes = 4) => Buffer.concat([int(Buffer.byteLength(text), bytes), Buffer.from(text)]);

export function frameOf(header, body = "", binary = false) {
  const { code, version = 479, opaque = 0, flag = 0, extFields = {} } = header;
  const pairs = () => Object.entries(extFields).flatMap(([name, value]) => [sized(name, 2), sized(value)]);
  const head = binary
    ? Buffer.concat([
        int(code, 2),
        int(0, 1),
        int(version, 2),
        int(opaque),
        int(flag),
        int(0),
        sized(Buffer.concat(pairs())),
      ])
    : Buffer.from(JSON.stringify(header));
  return sized(Buffer.concat([int(Number(binary), 1), int(head.length, 3), head, Buffer.from(body)]));
}

function parseFrame(bytes) {
  const bodyAt = 8 + bytes.readUIntBE(5, 3);
  const body = bytes.subarray(bodyAt);
  const json = () => JSON.parse(body.toString());
  if (bytes[4] === 0) {
    const { extFields: fields = {}, ...header } = JSON.parse(bytes.toString("utf8", 8, bodyAt));
    return { ...header, fields, body, json, binary: false };
  }
  let at = 21;
  const text = (width) => {
    const from = at + width;
    at = from + bytes.readIntBE(at, width);
    return bytes.toString("utf8", from, at);
  };
  const remark = text(4);
  const fields = {};
  for (at += 4; at < bodyAt; ) fields[text(2)] = text(4);
  const [code, opaque, flag] = [bytes.readInt16BE(8), bytes.readInt32BE(13), bytes.readInt32BE(17)];
  return { code, opaque, flag, remark, fields, body, json, binary: true };
}

export function propertiesText(properties) {
  return Object.entries(properties)
    .map(([name, value]) => `${name}\x01${value}`)
    .join("\x02");
}

/** Field by field, as the clients do: the total size is not used to find the next record. */
export function recordsOf(bytes) {
  const records = [];
  for (let at = 0; at < bytes.length; ) {
    const take = (count) => {
      at += count;
      return bytes.subarray(at - count, at);
    };
    const [i32, i64] = [() => take(4).readInt32BE(), () => Number(take(8).readBigInt64BE())];
    assert.equal(take(12).toString("hex", 4, 8), "daa320a7");
    const [queueId, flag, queueOffset, logOffset, sysFlag, bornAt] = [
      i32(),
      i32(),
      i64(),
      i64(),
      i32(),
      i64(),
    ];
    const host = (ipv6) => `${take(sysFlag & ipv6 ? 16 : 4).join(".")}:${i32()}`;
    const [bornHost, storedAt, storeHost, retries] = [host(0x10), i64(), host(0x20), i32(), i64()];
    const body = take(i32());
    const topic = take(take(1)[0]).toString();
    const pairs = take(take(2).readInt16BE()).toString().split("\x02").filter(Boolean);
    const properties = Object.fromEntries(pairs.map((pair) => pair.split("\x01")));
    const place = { topic, queueId, queueOffset, logOffset };
    const origin = { flag, sysFlag, bornAt, bornHost, storedAt, storeHost, retries };
    records.push({ ...place, ...origin, body, text: body.toString(), properties });
  }
  return records;
}

export function batchOf(messages) {
  const items = messages.map(({ body, properties = {}, flag = 0 }) => {
    const rest = Buffer.concat([
      int(0),
      int(0),
      int(flag),
      sized(body),
      sized(propertiesText(properties), 2),
    ]);
    return Buffer.concat([int(rest.length + 4), rest]);
  });
  return Buffer.concat(items);
}

export const logOffsetOf = (reply) => Number.parseInt(reply.fields.msgId.slice(-16), 16);

export class Client {
  /** What the broker sent of its own accord, and replies that nobody waited for. */
  unasked = [];
  isClosed = false;
  #waiting = new Map();
  #opaque = 0;

  static async open(port, options = {}) {
    const socket = connect(port, options.host ?? "127.0.0.1");
    await once(socket, "connect");
    return new Client(socket, options);
  }

  constructor(socket, options) {
    this.socket = socket;
    this.options = { language: "JAVA", version: 479, ...options };
    let rest = Buffer.alloc(0);
    socket.setNoDelay(true);
    socket.on("error", () => {});
    socket.on("close", () => {
      this.isClosed = true;
      for (const resolve of this.#waiting.values()) resolve({ code: "closed" });
    });
    socket.on("data", (chunk) => {
      rest = Buffer.concat([rest, chunk]);
      while (rest.length >= 4 && rest.length >= 4 + rest.readInt32BE(0)) {
        const size = 4 + rest.readInt32BE(0);
        const frame = parseFrame(rest.subarray(0, size));
        rest = rest.subarray(size);
        const resolve = frame.flag & 1 && this.#waiting.get(frame.opaque);
        if (resolve) resolve(frame);
        else this.unasked.push(frame);
      }
    });
  }

  frame(code, fields = {}, body = "", flag = 0) {
    const { language, version, binary, accessKey, secret } = this.options;
    const given = Object.entries(fields).filter(([, value]) => value !== undefined);
    const extFields = Object.fromEntries(given.map(([name, value]) => [name, String(value)]));
    const bytes = typeof body === "string" || body instanceof Uint8Array ? body : JSON.stringify(body);
    if (accessKey) {
      extFields.AccessKey = accessKey;
      const values = Object.keys(extFields)
        .sort()
        .map((name) => extFields[name]);
      extFields.Signature = createHmac("sha1", secret).update(values.join("")).update(bytes).digest("base64");
    }
    return frameOf({ code, language, version, opaque: ++this.#opaque, flag, extFields }, bytes, binary);
  }

  ask(code, fields = {}, body = "") {
    this.socket.write(this.frame(code, fields, body));
    return new Promise((resolve) => this.#waiting.set(this.#opaque, resolve));
  }

  async ok(code, fields = {}, body = "") {
    const reply = await this.ask(code, fields, body);
    assert.equal(reply.code, 0, reply.remark);
    return reply;
  }

  tell(code, fields = {}, body = "") {
    this.socket.write(this.frame(code, fields, body, 2));
  }

  async notice(code) {
    const found = await until(() => this.unasked.find((frame) => frame.code === code && frame.flag === 2));
    this.unasked.splice(this.unasked.indexOf(found), 1);
    return found;
  }

  sendFields(topic, properties = {}, more = {}) {
    const i = propertiesText(properties);
    return { a: "makers", b: topic, c: "TBW102", d: 4, e: 0, f: 0, g: 1700000000000, h: 0, i, ...more };
  }

  send(topic, body, properties = {}, more = {}) {
    return this.ask(310, this.sendFields(topic, properties, more), body);
  }

  pullFields(topic, consumerGroup, queueOffset, more = {}) {
    const rest = {
      queueId: 0,
      maxMsgNums: 32,
      sysFlag: 4,
      subscription: "*",
      subVersion: 0,
      commitOffset: 0,
    };
    return { topic, consumerGroup, queueOffset, suspendTimeoutMillis: 20_000, ...rest, ...more };
  }

  async pull(topic, group, offset, more = {}) {
    const reply = await this.ask(11, this.pullFields(topic, group, offset, more));
    const records = reply.code === 0 ? recordsOf(reply.body) : [];
    return {
      ...reply,
      records,
      texts: records.map(({ text }) => text),
      next: Number(reply.fields?.nextBeginOffset),
    };
  }

  /** A pull that waits for a message. */
  poll(topic, group, offset, more = {}) {
    return this.pull(topic, group, offset, { sysFlag: 6, ...more });
  }

  commit(topic, consumerGroup, commitOffset, queueId = 0) {
    return this.ok(15, { topic, consumerGroup, queueId, commitOffset });
  }

  async offset(topic, consumerGroup, queueId = 0, more = {}) {
    const { code, fields } = await this.ask(14, { topic, consumerGroup, queueId, ...more });
    return code === 0 ? Number(fields.offset) : { code };
  }

  sendBack(group, record, more = {}) {
    const originTopic = record.properties.RETRY_TOPIC ?? record.topic;
    return this.ask(36, { group, offset: record.logOffset, delayLevel: 0, originTopic, ...more });
  }

  /** As a push consumer of a group, with an expression for each topic. */
  join(clientID, groupName, expressions, more = {}) {
    const subscriptionDataSet = Object.entries(expressions).map(([topic, subString]) => ({
      topic,
      subString,
      expressionType: "TAG",
      subVersion: 1,
      ...more,
    }));
    const consumer = { groupName, consumeType: "CONSUME_PASSIVELY", messageModel: "CLUSTERING" };
    return this.ask(34, {}, { clientID, consumerDataSet: [{ ...consumer, subscriptionDataSet }] });
  }

  joinProducers(groupName = "makers") {
    return this.ok(34, {}, { clientID: "producer", producerDataSet: [{ groupName }] });
  }

  end(logOffset, commitOrRollback, more = {}) {
    const fields = { producerGroup: "makers", tranStateTableOffset: 0, commitLogOffset: logOffset };
    return this.ask(37, { ...fields, commitOrRollback, ...more });
  }

  [Symbol.dispose]() {
    this.socket.destroy();
  }
}
