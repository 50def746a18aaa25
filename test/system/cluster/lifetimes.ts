/** The client of a fault run that draws policies, purges and erasures, and knows what its topics must then show. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { bodyOf } from "../../support/cluster-history.ts";
import { readAll } from "./support.ts";

const SHORT_MS = 200;
const NO_POLICY = { retention: null, keepUnconsumed: false, maxSize: null, whenFull: null, compact: false };
/** These topics have no group, so `keepUnconsumed` keeps everything. */
const POLICIES = [
  { retention: "forever" },
  { retention: "forever" },
  { retention: SHORT_MS, keepUnconsumed: true },
  { retention: SHORT_MS, compact: true },
  { retention: SHORT_MS, compact: true },
  { retention: SHORT_MS },
  { retention: "forever", maxSize: 64 * 1024, whenFull: "drop-oldest" },
].map((policy) => ({ ...NO_POLICY, ...policy }));
const BODY = /<life \d+>/g;
const CALLERS = 2;

/**
 * A topic gets one call at a time. A message's `fate` is `kept`, `hidden`, or `either` once it may have been hidden.
 * A call with no answer may take effect at any later time, so its topic is only read from then on.
 */
export class Lifetimes {
  tally = { policies: 0, purged: 0, erased: 0, cleans: 0 };
  #topics = [];
  #erased = new Set();
  #found = new Set();
  #count = 0;
  #isRunning = true;
  #loops = [];

  constructor(cluster, random, pauseMs = 150) {
    Object.assign(this, { random, pauseMs });
    this.mq = cluster.connect({ timeout: "3s", retryFor: 0 });
    this.patient = cluster.connect();
  }

  start() {
    const loop = async () => {
      const own = [];
      // A step that fails has noted what is known of it.
      while (this.#isRunning)
        await this.#step(own)
          .catch((error) => error.status === 500 && this.#found.add(`failed inside: ${error.message}`))
          .then(() => sleep(this.pauseMs));
    };
    this.#loops = Array.from({ length: CALLERS }, loop);
  }

  async stop() {
    this.#isRunning = false;
    await Promise.all(this.#loops);
  }

  /** For a cluster that is whole again. */
  async violations() {
    await this.patient.clean();
    for (const topic of this.#topics) if (topic.policy) await this.#check(topic, this.patient);
    return [...this.#found];
  }

  /** For a stopped copy, after `violations`. */
  async erasedIn(directory) {
    const texts = readdirSync(directory, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map(({ parentPath, name }) => readFileSync(join(parentPath, name), "latin1"));
    for await (const { bodyBase64 } of dumpRecords(directory)) texts.push(atob(bodyBase64));
    const bodies = new Set(texts.flatMap((text) => text.match(BODY) ?? []));
    return Array.from(bodies.intersection(this.#erased), (body) => `erased, yet in ${directory}: ${body}`);
  }

  #pick(list) {
    return list[this.random(list.length)];
  }

  async #step(own) {
    const [topic, draw] = [own.at(-1), this.random(50)];
    if (!topic || topic.isClosed) {
      own.push({ name: `life-${this.#topics.length}`, messages: [] });
      this.#topics.push(own.at(-1));
      return this.#putPolicy(own.at(-1));
    }
    if (draw < 25) await this.#send(topic);
    else if (draw < 30) await this.#putPolicy(topic);
    else if (draw < 35) await this.#erase(topic);
    else if (draw < 37) await this.#purge(topic);
    else if (draw < 38) await this.#clean(topic);
    else await this.#check(this.#pick(own.filter(({ policy }) => policy)), this.mq);
  }

  async #call(topic, call) {
    try {
      return await call;
    } catch (error) {
      topic.isClosed ||= error.code === "outcome_unknown";
      throw error;
    }
  }

  async #send(topic) {
    const batch = Array.from({ length: 1 + this.random(6) }, () => ({
      body: `<life ${this.#count++}>`,
      key: `key-${this.random(5)}`,
      orderKey: `order-${this.random(5)}`,
      fate: "either",
    }));
    const drafts = batch.map(({ body, key, orderKey }) => ({
      body: body.padEnd(this.random(3000)),
      keys: [key],
      orderKey,
    }));
    topic.messages.push(...batch);
    try {
      const results = await this.#call(topic, this.mq.sendBatch(topic.name, drafts));
      for (const [index, sent] of results.entries()) Object.assign(batch[index], { sent, fate: "kept" });
    } finally {
      doubt(unwantedOf(topic.messages, topic.policy));
    }
  }

  async #putPolicy(topic) {
    const policy = this.#pick(POLICIES);
    doubt(unwantedOf(topic.messages, policy));
    // Whatever the failure, it is not known which policy holds.
    topic.isClosed = true;
    await this.mq.putTopic(topic.name, policy);
    Object.assign(topic, { policy, isClosed: false });
    this.tally.policies++;
  }

  async #erase(topic) {
    const { key, orderKey, sent } = this.#pick(topic.messages.filter((message) => message.sent));
    const [selection, isChosen] = this.#pick([
      [{ key }, (message) => message.key === key],
      [{ orderKey }, (message) => message.orderKey === orderKey],
      [{ ids: [sent.id] }, (message) => message.sent === sent],
    ]);
    const chosen = topic.messages.filter(isChosen);
    this.tally.erased += (await this.#hide(topic, chosen, this.mq.erase(topic.name, selection))).erased;
    for (const { body } of chosen) this.#erased.add(body);
  }

  async #purge(topic) {
    this.tally.purged += (await this.#hide(topic, topic.messages, this.mq.purge(topic.name))).purged;
  }

  async #hide(topic, messages, call) {
    doubt(messages);
    const result = await this.#call(topic, call);
    for (const message of messages) message.fate = "hidden";
    return result;
  }

  async #clean({ messages, policy }) {
    const expired = messages.filter(
      ({ sent }) => expiresAll(policy) && sent?.storedAt < Date.now() - 2 * SHORT_MS,
    );
    await this.mq.clean();
    for (const message of expired) message.fate = "hidden";
    this.tally.cleans++;
  }

  async #check({ name, messages, policy, isClosed }, mq) {
    const all = await readAll(mq, name).catch((error) => {
      if (error.code !== "topic_not_found") throw error;
    });
    if (!all) return void this.#found.add(`topic lost: ${name}`);
    const shown = new Map(all.map((message) => [bodyOf(message), message]));
    for (const { body, fate, sent } of messages) {
      const message = shown.get(body);
      if (fate === "kept" && !message) this.#found.add(`wanted, then lost: ${body} of ${name}`);
      if (fate === "hidden" && message) this.#found.add(`hidden, then back: ${body} of ${name}`);
      if (sent && message && (sent.id !== message.id || sent.offset !== message.offset))
        this.#found.add(`moved: ${body} of ${name}`);
    }
    const info = await mq.topic(name);
    if (!isClosed && Object.keys(policy).some((member) => info[member] !== policy[member]))
      this.#found.add(`policy lost: ${name} has ${JSON.stringify(info)}`);
  }
}

const expiresAll = ({ retention, keepUnconsumed, compact }) =>
  retention === SHORT_MS && !keepUnconsumed && !compact;

function unwantedOf(messages, policy) {
  if (expiresAll(policy) || policy.maxSize) return messages;
  const newest = new Map(messages.map((message) => [message.orderKey, message]));
  return policy.compact ? messages.filter((message) => newest.get(message.orderKey) !== message) : [];
}

function doubt(messages) {
  for (const message of messages) if (message.fate === "kept") message.fate = "either";
}
