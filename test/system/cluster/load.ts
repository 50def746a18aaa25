/** The clients of one topic in a fault run: senders, timers, transactions, readers, a worker and a slow group. */
import { setTimeout as sleep } from "node:timers/promises";
import { bodyOf, History } from "../../support/cluster-history.ts";
import { until } from "../../support/server.ts";

export const RETENTION_MS = 1500;
/** The longer one outlives its segment. */
const DELAYS_MS = [300, 3 * RETENTION_MS];
const FAR_DELAY_MS = 30 * 86_400_000;
const OPEN_TRANSACTIONS = 6;
const PROBE_PAUSE_MS = 100;

export class Load {
  history = new History();
  /** The queue by offset, as the slow group found it just before it let each message expire. */
  #log = [];
  #count = 0;
  #open = [];
  #lastDueMs = 0;
  /** The send that the patient client may still try again. */
  #retrying;
  #isRunning = true;
  #loops = [];

  constructor(cluster, topic, random, pauseMs = 500) {
    Object.assign(this, { cluster, topic, random, pauseMs });
    this.patient = cluster.connect({ timeout: "3s", retryFor: "20s" });
    this.hasty = cluster.connect({ timeout: "3s", retryFor: 0 });
  }

  /** Sends until one message is acknowledged, and gives that answer. Every copy in sync then has the log up to it. */
  probe() {
    return until(async () => {
      const [body] = await this.#send(this.hasty, 1, {});
      return this.history.sends.get(body) ?? sleep(PROBE_PAUSE_MS);
    });
  }

  /** The load is light, so this gives a fault some writes to strike while they are under way. */
  burst() {
    this.#loops.push(Promise.allSettled([this.#sendSome(this.hasty), this.#transact(), this.#work()]));
  }

  async start() {
    const { cluster, topic, patient, hasty, random } = this;
    await patient.putGroup(topic, "g", { maxAttempts: 1000, backoff: { initial: 50, max: 200 } });
    await patient.putGroup(topic, "slow");
    // These two last for the whole run, and so end up in the archive.
    for (const body of await this.#send(patient, 2, { delay: FAR_DELAY_MS }))
      this.history.farTimers.add(body);
    await this.#prepare(patient);
    this.#repeat(() => (this.#retrying = this.#sendSome(patient)));
    this.#repeat(() => this.#sendSome(hasty));
    this.#repeat(() => this.#transact(), 2 * this.pauseMs);
    this.#repeat(() => this.#work());
    this.#repeat(() => sleep(random(2 * RETENTION_MS)).then(() => this.#moveSlowGroup()));
    // Each broker is asked, so that one which wrongly believes that it leads is heard.
    for (const { url } of cluster.brokers)
      this.#repeat(this.#reader(cluster.connect({ timeout: "3s" }, url)), 3 * this.pauseMs);
  }

  async stop() {
    this.#isRunning = false;
    await Promise.all(this.#loops);
    await sleep(Math.max(0, this.#lastDueMs - Date.now()));
  }

  /** For a cluster that is whole again, and has fired its timers. */
  async violations() {
    const { patient: mq, topic, history } = this;
    await until(async () => (await mq.group(topic, "g")).lag === 0 || this.#work());
    await this.#copyLog((await mq.topic(topic)).queues[0].minOffset);
    const dead = [];
    for (let page = {}, isFirst = true; isFirst || page.cursor; isFirst = false) {
      page = await mq.dead(topic, "g", { limit: 1000, cursor: page.cursor });
      dead.push(...page.messages);
    }
    const waiting = await Promise.all(
      Array.from(history.farTimers, (body) => mq.get(history.sends.get(body).id).catch(() => [])),
    );
    const open = (await mq.transactions()).map(({ id }) => id);
    const expired = (await mq.groups(topic)).filter((group) => group.expired > 0);
    return [
      ...history.violations({ log: this.#log, waiting: waiting.flat(), open, dead }),
      ...expired.map((group) => `the group ${group.name} of ${topic} counts ${group.expired} as expired`),
    ];
  }

  /** A step that fails has left in the history what is known of it. */
  #repeat(step, pauseMs = this.pauseMs) {
    const loop = async () => {
      while (this.#isRunning)
        await step()
          .catch(() => {})
          .then(() => sleep(pauseMs));
    };
    this.#loops.push(loop());
  }

  async #sendSome(mq) {
    const delay = DELAYS_MS[this.random(12)];
    await this.#send(mq, 1 + this.random(4), { delay });
    this.#lastDueMs = Math.max(this.#lastDueMs, Date.now() + (delay ?? 0));
  }

  async #send(mq, count, options) {
    const { history, topic } = this;
    const bodies = Array.from({ length: count }, () => `${topic}${this.#count++}`);
    for (const body of bodies) {
      history.sends.set(body, undefined);
      if (options.delay) history.notBefore.set(body, Date.now() + options.delay);
    }
    history.batches.push(bodies);
    const batch = bodies.map((body) => ({ body: body.padEnd(this.random(3000)), ...options }));
    await mq.sendBatch(topic, batch).then(
      (results) => bodies.map((body, index) => history.sends.set(body, results[index])),
      (error) => error.code === "outcome_unknown" || bodies.map((body) => history.refused.add(body)),
    );
    return bodies;
  }

  async #prepare(mq) {
    const [body] = await this.#send(mq, 1, { prepare: true });
    const isOpen = this.history.sends.get(body) !== undefined;
    this.history.transactions.set(body, isOpen ? "open" : "preparing");
    return isOpen ? [body] : [];
  }

  /** Ends one at random, so that some stay open for several retentions. */
  async #transact() {
    const { hasty, history, random } = this;
    this.#open.push(...(await this.#prepare(hasty)));
    if (this.#open.length <= OPEN_TRANSACTIONS) return;
    const [body] = this.#open.splice(random(this.#open.length), 1);
    const [method, during, after] =
      random(2) === 0 ? ["commit", "committing", "committed"] : ["rollback", "rolling back", "rolled back"];
    history.transactions.set(body, during);
    await hasty[method](history.sends.get(body).id);
    history.transactions.set(body, after);
  }

  /** Gives up on the same bodies at every attempt, so each of those must end as a dead letter. */
  async #work() {
    const { hasty, history, topic } = this;
    const { messages } = await hasty.receive(topic, "g", { max: 100, wait: 500, lease: "2s" });
    const settlement = { ack: [], dead: [] };
    for (const message of messages) {
      const [body, { receipt }] = [bodyOf(message), message];
      if (history.settled.has(body)) history.returned.push(body);
      history.delivered.add(body);
      if (/[05]7$/.test(body)) history.givenUp.add(body);
      if (history.givenUp.has(body)) settlement.dead.push({ receipt, error: "given up" });
      else settlement.ack.push(receipt);
    }
    const { failed } = await hasty.settle(topic, "g", settlement);
    for (const message of messages)
      if (!failed.some(({ receipt }) => receipt === message.receipt)) history.settled.add(bodyOf(message));
  }

  /**
   * Only `keepUnconsumed` keeps the messages that this group has yet to pass. It stays on the last that it copied,
   * and first lets an older send end: a send that is tried again is known only while its segment lasts.
   */
  async #moveSlowGroup() {
    await this.#copyLog(this.#log.length);
    await this.#retrying;
    await this.hasty.seek(this.topic, "slow", { to: this.#log.at(-1).storedAt });
  }

  async #copyLog(offset) {
    for (let page = { nextOffset: offset, maxOffset: Infinity }; page.nextOffset < page.maxOffset; ) {
      page = await this.#read(this.hasty, { offset: page.nextOffset });
      for (const message of page.messages) this.#log[message.offset] = message;
    }
  }

  #reader(mq) {
    let offset = 0;
    return async () => {
      offset = (await this.#read(mq, { offset, wait: 200 })).nextOffset;
    };
  }

  /** Goes on from the oldest message if the offset has expired. */
  async #read(mq, options) {
    const page = await mq.read(this.topic, { ...options, limit: 1000 }).catch((error) => {
      if (error.code !== "offset_expired") throw error;
      return { messages: [], nextOffset: error.details.minOffset, maxOffset: Infinity };
    });
    for (const message of page.messages) this.history.noteRead(message);
    return page;
  }
}
