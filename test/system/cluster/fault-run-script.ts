/** One fault run, inside its sandbox. It takes its options and prints its outcome as JSON. */
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { MOVE_REASONS } from "../../../src/api/move-reasons.ts";
import { runCommand, until } from "../../support/server.ts";
import { FAULTS, untilWhole } from "./fault-run-faults.ts";
import { isAtFullStrength, SEGMENT_BYTES, SESSION_MS, startStage, TOPICS } from "./fault-run-stage.ts";
import { Lifetimes } from "./lifetimes.ts";
import { LimitedLoad } from "./limited-load.ts";
import { Load } from "./load.ts";
import { endWithCaller } from "./namespaces.ts";
import { differenceIn } from "./support.ts";

const HANG_MS = 120_000;
/** About as long as a write takes. */
const BURST_MS = 15;

endWithCaller();
const { seed, faults, kinds, trace, ...settings } = JSON.parse(process.argv[2]);
const { network, ensemble, cluster } = await startStage(settings);
const mq = cluster.connect();
const loads = TOPICS.map((topic, index) => new Load(cluster, topic, randomFrom(seed + index)));
const lifetimes = new Lifetimes(cluster, randomFrom(seed + TOPICS.length));
const limited = new LimitedLoad(cluster, randomFrom(seed + TOPICS.length + 1));
const random = randomFrom(seed);
const [violations, struckBy, traced] = [[], {}, []];
const tally = { faults: struckBy, mends: 0 };
const stage = {
  damagedFiles: [],
  tally,
  network,
  ensemble,
  cluster,
  random,
  pick: (list) => list[random(list.length)],
  probe: () => Promise.all(loads.map((load) => load.probe())),
};

function randomFrom(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return (count) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * count);
  };
}

async function step(name, work) {
  traced.push(`${new Date().toISOString()} == seed ${seed}: ${name}`);
  if (trace) console.error(traced.at(-1));
  const hang = sleep(HANG_MS).then(() => Promise.reject(new Error(`It took more than ${HANG_MS} ms`)));
  await Promise.race([work(), hang]).catch((cause) => {
    throw new Error(`The run ended at "${name}"`, { cause });
  });
}

async function startLoads() {
  for (const load of loads) await load.start();
  const shardCount = async () => new Set((await mq.clusterGroups()).map(({ shard }) => shard)).size;
  // A probe of each topic must be one of each shard.
  await until(async () => (await shardCount()) === TOPICS.length || sleep(100));
  await limited.start();
  lifetimes.start();
}

async function strike(kind, id) {
  for (const load of loads) load.burst();
  await sleep(random(BURST_MS));
  const end = await FAULTS[kind](stage, cluster.broker(id));
  if (end) await sleep(kinds ? SESSION_MS * 2 : random(SESSION_MS * 2.5)).then(end);
  struckBy[kind] = (struckBy[kind] ?? 0) + 1;
  const dead = cluster.brokers.find((broker) => !broker.process);
  if (dead) throw new Error(`Broker ${dead.id} ended by itself`);
  // Half of the faults strike before the cluster has got over the one before.
  if (kinds || random(2) === 0) await stage.probe();
}

async function strikeAll() {
  for (let struck = 0, deck = []; struck < faults; struck++) {
    if (deck.length === 0) deck = [...(kinds ?? Object.keys(FAULTS))];
    const [kind] = deck.splice(kinds ? 0 : random(deck.length), 1);
    const id = kinds ? (await untilWhole(stage)).shards[0].leader : stage.pick(cluster.brokers).id;
    await step(`${kind}, broker ${id}`, () => strike(kind, id));
  }
}

const total = (count) => loads.reduce((sum, { history }) => sum + count(history), 0);
const holdersOf = ({ replicas }) => replicas.map((id) => cluster.broker(id));
const settled = () => until(() => cluster.settled().then((info) => isAtFullStrength(info) && info));

async function checkHistories() {
  // Nothing but the faults' own requests has been asked of the cluster.
  await untilWhole(stage);
  await Promise.all([...loads, lifetimes, limited].map((load) => load.stop()));
  const farTimers = total(({ farTimers }) => farTimers.size);
  const delayed = async () => (await mq.status()).held.delayed;
  await until(async () => (await delayed()) <= farTimers).catch(() => violations.push("timers never fired"));
  violations.push(...(await Promise.all(loads.map((load) => load.violations()))).flat());
  // A call that meets damage before the background check does must fail.
  const isOfDamage = (text) =>
    stage.damagedFiles.some((path) => text.startsWith(`failed inside: The log is damaged in ${path}`));
  violations.push(...(await lifetimes.violations()).filter((text) => !isOfDamage(text)));
  violations.push(...(await limited.violations()));
}

/** Gives the shards as they were when the brokers stopped. Balancing may move one until then. */
async function compareCopies() {
  tally.archiveFiles = (await mq.status()).archive.files;
  // The logs must now hold still.
  await mq.configure({ retention: "1d" });
  let differences = [];
  await until(async () => {
    differences = (await settled()).shards.flatMap((shard) => differenceIn(holdersOf(shard), shard.id) ?? []);
    return differences.length === 0;
  }).catch((error) => violations.push(...differences, error.message));
  const { shards } = await settled();
  const ends = await Promise.all(cluster.brokers.map((broker) => broker.stop()));
  for (const [index, end] of ends.entries())
    if (end?.code !== 0) violations.push(`broker ${index + 1} did not stop cleanly`);
  return shards;
}

async function checkCopies() {
  const shards = await compareCopies();
  const copies = shards.flatMap((shard) => holdersOf(shard).map((broker) => [broker, shard.id]));
  tally.leaderChanges = shards.reduce((sum, { epoch }) => sum + epoch - 1, 0);
  tally.deletedSegments =
    Math.min(...copies.map(([broker, id]) => broker.segments(id)[0].base)) / SEGMENT_BYTES;
  if (tally.deletedSegments === 0 && faults >= Object.keys(FAULTS).length)
    violations.push("a copy never deleted a segment");
  for (const dir of copies.map(([broker, id]) => broker.shardDir(id))) {
    const { code, stdout, stderr } = await runCommand(["verify", "--dir", dir]);
    if (code !== 0) violations.push(`verify failed: ${stdout}${stderr}`);
    else violations.push(...(await lifetimes.erasedIn(dir)));
  }
}

function countWork() {
  const answered = total(({ sends }) => [...sends.values()].filter(Boolean).length);
  return {
    acknowledged: answered,
    inDoubt: total(({ sends, refused }) => sends.size - refused.size) - answered,
    refused: total(({ refused }) => refused.size),
    read: total(({ reads }) => reads.size),
    timers: total(({ notBefore, sends }) => [...notBefore.keys()].filter((body) => sends.get(body)).length),
    transactions: total(
      ({ transactions, sends }) => [...transactions.keys()].filter((body) => sends.get(body)).length,
    ),
    deadLetters: total(({ givenUp }) => givenUp.size),
    ...lifetimes.tally,
    ...limited.tally,
  };
}

/** What the cluster did by itself shows in its brokers' logs. */
function countCare(lines) {
  const count = (text) => lines.filter((line) => line.includes(text)).length;
  return {
    moves: Object.fromEntries(Object.entries(MOVE_REASONS).map(([reason, why]) => [reason, count(why)])),
    gaveWayToFullerCopy: count("is not led from here"),
  };
}

try {
  await step("the start of the clients", startLoads);
  await strikeAll();
  await step("the check of the histories", checkHistories);
  await step("the check of the copies", checkCopies);
} catch (error) {
  violations.unshift(inspect(error));
}
const lines = cluster.brokers.flatMap(({ id, log }) => log.match(/.+/g).map((line) => `${line} <${id}>`));
const logs = [...lines, ...traced].sort().slice(trace ? 0 : -150);
const outcome = {
  violations,
  tally: { ...tally, ...countWork(), ...countCare(lines) },
  logs: logs.join("\n"),
};
process.stdout.write(JSON.stringify(outcome), () => process.exit(0));
