/** Topics and their queue counts, in `config/topics.json`. */
import * as v from "valibot";
import { LIMITS } from "../../api/limits.ts";
import { isSystemTopic } from "../../api/names.ts";
import type { Topics } from "../../broker/topics/topics.ts";
import { quote } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { STORABLE_TOPIC } from "../../store/format/topics.ts";
import type { Parts, Step } from "./step.ts";

const log = logger("broker", "rocketmq");

const FILE = "topics.json";
const PERMISSION = { template: 1, readAndWrite: 6 } as const;
/** What RocketMQ takes a missing count for. */
const DEFAULT_QUEUES = 16;
const REPLY_SUFFIX = "_REPLY_TOPIC";

interface TopicConfig {
  readonly readQueueNums?: number | undefined;
  readonly writeQueueNums?: number | undefined;
  readonly perm?: number | undefined;
}

interface TopicsFile {
  readonly dataVersion?: { readonly counter?: number | undefined } | undefined;
  readonly topicConfigTable?: Record<string, TopicConfig> | undefined;
}

type Table = Map<string, TopicConfig>;

const integer = v.optional(v.pipe(v.number(), v.integer()));
const SCHEMA: v.GenericSchema<TopicsFile> = v.object({
  dataVersion: v.optional(v.object({ counter: integer })),
  topicConfigTable: v.optional(
    v.record(v.string(), v.object({ readQueueNums: integer, writeQueueNums: integer, perm: integer })),
  ),
});

export const topicsStep: Step = {
  async prepareImport(config) {
    const file = await config.read(FILE, SCHEMA);
    return (parts) => {
      if (file) importTable(tableOf(file), parts.state.topics);
      else adoptEmptiedQueues(parts);
    };
  },

  async writeConfig(config, { store, state: { topics } }) {
    const file = await config.read(FILE, SCHEMA);
    const before = tableOf(file);
    // Any other that keelmq lacks has been deleted.
    const table = new Map([...before].filter(([name]) => topics.find(name) || isLeftOut(name, before)));
    for (const { name, queueCount } of topics) {
      const known = table.get(name);
      if (known && Math.min(queueCountOf(known), LIMITS.queues) === queueCount) continue;
      table.set(name, {
        ...(known ?? newTopic(name)),
        readQueueNums: queueCount,
        writeQueueNums: queueCount,
      });
    }
    const counter = (file?.dataVersion?.counter ?? 0) + 1;
    await config.write(FILE, {
      ...file,
      dataVersion: { ...file?.dataVersion, counter, timestamp: store.clock.now() },
      topicConfigTable: Object.fromEntries(table),
    });
  },
};

function tableOf(file: TopicsFile | undefined): Table {
  return new Map(Object.entries(file?.topicConfigTable ?? {}));
}

function newTopic(topicName: string): object {
  const perm = PERMISSION.readAndWrite;
  return { order: false, perm, topicFilterType: "SINGLE_TAG", topicName, topicSysFlag: 0 };
}

function queueCountOf({
  readQueueNums = DEFAULT_QUEUES,
  writeQueueNums = DEFAULT_QUEUES,
}: TopicConfig): number {
  return Math.max(1, readQueueNums, writeQueueNums);
}

/** RocketMQ's built-in topics. Those named after its cluster and its broker are known by being templates. */
function isLeftOut(name: string, table: Table): boolean {
  const owner = name.endsWith(REPLY_SUFFIX) ? name.slice(0, -REPLY_SUFFIX.length) : name;
  const isTemplate = ((table.get(owner)?.perm ?? 0) & PERMISSION.template) !== 0;
  return isTemplate || name === "BenchmarkTest" || isSystemTopic(name) || !STORABLE_TOPIC.test(name);
}

/** Recovery has made a topic for whatever has messages, so nothing is hidden by being left out here. */
function importTable(table: Table, topics: Topics): void {
  for (const [name, config] of table) {
    if (topics.find(name) || !isLeftOut(name, table)) grow(topics, name, queueCountOf(config));
  }
}

/** With no list of topics, a queue that only RocketMQ's files know of is the one trace of its topic. */
function adoptEmptiedQueues({ store, state }: Parts): void {
  for (const queue of store.queues) {
    const [topic, queueId, , nextOffset, , lastLogOffset] = queue.state;
    if (nextOffset > 0 && lastLogOffset < 0 && !isSystemTopic(topic)) grow(state.topics, topic, queueId + 1);
  }
}

function grow(topics: Topics, name: string, wanted: number): void {
  const queues = Math.min(wanted, LIMITS.queues);
  if (queues < wanted) {
    log.warn("The topic {topic} has {wanted} queues, and only the first {queues} can be read", {
      topic: quote(name),
      wanted,
      queues,
    });
  }
  if (queues > (topics.find(name)?.queueCount ?? 0)) topics.apply({ type: "topic", name, queues });
}
