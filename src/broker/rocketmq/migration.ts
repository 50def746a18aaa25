/** Takes a store over from RocketMQ, and hands one back. */
import { exportQueues } from "../../store/rocketmq/export-queues.ts";
import { removeRocketmqFiles } from "../../store/rocketmq/takeover.ts";
import type { Importer } from "../../store/store.ts";
import type { BrokerState } from "../state.ts";
import { ConfigFiles } from "./config-files.ts";
import type { Parts, Step } from "./step.ts";
import { topicsStep } from "./topics-step.ts";

/** An import runs these in order. A handover runs them in reverse, so that it lists the topics last. */
const STEPS: readonly Step[] = [topicsStep];

const HOUR_MS = 3_600_000;
const LONGEST_V1_TOPIC = 127;

export interface Handover {
  readonly dir: string;
  readonly topics: number;
  /** For RocketMQ's broker.conf, under its own names. */
  readonly settings: Readonly<Record<string, string | number>>;
  readonly warnings: readonly string[];
}

export function importerFor(state: BrokerState): Importer {
  return async (disk, paths) => {
    const config = new ConfigFiles(disk, paths);
    const prepared: Awaited<ReturnType<Step["prepareImport"]>>[] = [];
    for (const step of STEPS) prepared.push(await step.prepareImport(config));
    return async (store) => {
      for (const apply of prepared) await apply({ store, state });
    };
  };
}

/** Closes the store, ready for RocketMQ. */
export async function handOver(parts: Parts): Promise<Handover> {
  const { store, state } = parts;
  const { paths, queues, log } = store;
  const { disk } = store.settings;
  const config = new ConfigFiles(disk, paths);
  for (const step of STEPS.toReversed()) await step.handOver(config, parts);

  const warnings = new Set<string>();
  await store.closeForRocketmq(async () => {
    for (const { topic } of await exportQueues(paths.queues, queues, log.files.minOffset)) {
      if (state.topics.find(topic))
        warnings.add(`RocketMQ will show deleted messages of ${topic} until their segments expire`);
    }
    // With `abort` left and these gone, RocketMQ reads the whole log and indexes every key.
    await removeRocketmqFiles(disk, paths);
  });
  if (
    [...queues].some(
      ({ topic, minOffset, nextOffset }) => topic.length > LONGEST_V1_TOPIC && minOffset < nextOffset,
    )
  )
    warnings.add("Use RocketMQ 5: 4.9 cuts the log at the first topic name longer than 127 characters");
  return {
    dir: paths.root,
    topics: state.topics.size,
    settings: {
      storePathRootDir: paths.root,
      storePathCommitLog: paths.log,
      mappedFileSizeCommitLog: log.files.fileSize,
      mappedFileSizeConsumeQueue: queues.fileOptions.fileBytes,
      fileReservedTime: Math.ceil(store.cleaner.retentionMs / HOUR_MS),
    },
    warnings: [...warnings],
  };
}
