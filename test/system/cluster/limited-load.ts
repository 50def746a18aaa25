/** The clients of a group with limits and results, and a schedule. Brokers and clients share one clock. */
import { setTimeout as sleep } from "node:timers/promises";
import { readAll } from "./support.ts";

const [TOPIC, GROUP, TICKS] = ["limited", "g", "ticks"];
const LEASE_MS = 4000;
const EVERY_MS = 500;
const WORKERS = 3;
/** The windows outlast a change of leader. */
export const LIMITS = {
  maxLeased: 4,
  perKey: 2,
  rate: { max: 15, per: 3000 },
  keyRate: { max: 6, per: 3000 },
};

export class LimitedLoad {
  tally = { limitedDeliveries: 0, results: 0, firings: 0 };
  /** Each was certainly leased from `at` until `endsAt`. */
  #deliveries = [];
  #isRunning = true;
  #loops = [];

  constructor(cluster, random) {
    this.random = random;
    this.patient = cluster.connect({ timeout: "3s", retryFor: "20s" });
    this.hasty = cluster.connect({ timeout: "3s", retryFor: 0 });
  }

  async start() {
    const { patient } = this;
    for (const topic of [TOPIC, TICKS]) await patient.putTopic(topic, { retention: "forever" });
    await patient.putGroup(TOPIC, GROUP, { ...LIMITS, lease: LEASE_MS, maxAttempts: 1000 });
    await patient.putSchedule(TICKS, "tick", { every: EVERY_MS, body: "tick" });
    const repeat = async (step, pauseMs) => {
      while (this.#isRunning)
        await step()
          .catch(() => {})
          .then(() => sleep(pauseMs));
    };
    this.#loops = Array.from({ length: WORKERS }, () => repeat(() => this.#work(), 400));
    this.#loops.push(repeat(() => this.#send(), 800));
  }

  async stop() {
    this.#isRunning = false;
    await Promise.all(this.#loops);
  }

  /** For a cluster that is whole again. It ends the schedule. */
  async violations() {
    const { patient: mq, tally } = this;
    await mq.deleteSchedule(TICKS, "tick");
    const ticks = await readAll(mq, TICKS);
    const violations = [
      ...limitViolations(this.#deliveries, LIMITS),
      ...firingViolations(ticks, EVERY_MS, "once"),
    ];
    for (const [id, deliveries] of Map.groupBy(this.#deliveries, (each) => each.id)) {
      const { state, result } = await mq.job(TOPIC, GROUP, id).catch((error) => ({ state: error.code }));
      const confirmed = deliveries.find(({ isConfirmed }) => isConfirmed);
      const possible = (confirmed ? [confirmed] : deliveries).map(({ receipt }) => receipt);
      if (state === "done" ? !possible.includes(result) : confirmed)
        violations.push(`result lost: ${id} is ${state}, with ${result}`);
      if (state === "done") tally.results++;
    }
    Object.assign(tally, { limitedDeliveries: this.#deliveries.length, firings: ticks.length });
    return violations;
  }

  /** One key has half of the jobs, so that its own limits are reached too. */
  #send() {
    const draw = () => ({ body: "job", orderKey: "aaabcd"[this.random(6)], priority: this.random(3) });
    return this.hasty.sendBatch(TOPIC, Array.from({ length: 6 }, draw));
  }

  async #work() {
    const { messages } = await this.hasty.receive(TOPIC, GROUP, { max: 2, wait: 500 });
    if (messages.length === 0) return;
    await sleep(this.random(100));
    const deliveries = messages.map(({ id, orderKey, receipt, leaseUntil }) => ({
      id,
      orderKey,
      receipt,
      at: leaseUntil - LEASE_MS,
      endsAt: Math.min(leaseUntil, Date.now()),
    }));
    this.#deliveries.push(...deliveries);
    const ack = deliveries.map(({ receipt }) => ({ receipt, result: receipt }));
    const { failed } = await this.patient.settle(TOPIC, GROUP, { ack });
    for (const each of deliveries) each.isConfirmed = !failed.some(({ receipt }) => receipt === each.receipt);
  }
}

export function limitViolations(deliveries, { maxLeased, perKey, rate, keyRate }) {
  return deliveries.flatMap(({ at, orderKey }) => {
    const earlier = deliveries.filter((other) => other.at <= at);
    const ofKey = earlier.filter((other) => other.orderKey === orderKey);
    const leased = (some) => some.filter(({ endsAt }) => endsAt > at).length;
    const recent = (some, { per }) => some.filter((other) => other.at + per > at).length;
    const excess = {
      maxLeased: leased(earlier) - maxLeased,
      perKey: leased(ofKey) - perKey,
      rate: recent(earlier, rate) - rate.max,
      keyRate: recent(ofKey, keyRate) - keyRate.max,
    };
    return Object.keys(excess).flatMap((name) => (excess[name] > 0 ? `${name} exceeded at ${at}` : []));
  });
}

/** Under `once`, a due time may be passed over only by a firing that came after it. */
export function firingViolations(messages, everyMs, missed) {
  return messages.slice(1).flatMap(({ dueAt, storedAt }, index) => {
    const before = messages[index];
    const stepMs = dueAt - before.dueAt;
    if (stepMs <= 0) return `fired twice for ${dueAt}`;
    if (stepMs % everyMs !== 0 || storedAt < dueAt)
      return `fired at ${storedAt} for ${dueAt}, which was not due`;
    const isLost = missed === "once" && stepMs > everyMs && dueAt - everyMs > before.storedAt;
    return isLost ? `firing lost before ${dueAt}` : [];
  });
}
