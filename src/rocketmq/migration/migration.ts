/** Takes a store over from RocketMQ, and hands one back. */

import type { Broker } from "../../broker/broker.ts";
import { Journal } from "../../broker/journal.ts";
import { LongPolls } from "../../broker/reading/long-polls.ts";
import type { Services } from "../../broker/services.ts";
import type { BrokerSettings } from "../../broker/settings.ts";
import type { BrokerState } from "../../broker/state.ts";
import { logger } from "../../runtime/logging.ts";
import { Scheduler } from "../../runtime/scheduler.ts";
import type { MigratingStore } from "../../store/message-store.ts";
import { removeRocketmqFiles } from "../../store/recovery/takeover.ts";
import type { Importer } from "../../store/store.ts";
import { attachmentWarnings } from "./attachment-warnings.ts";
import { ConfigFiles } from "./config-files.ts";
import { delaysStep } from "./delays-step.ts";
import { exportQueues } from "./export-queues.ts";
import { groupsStep } from "./groups-step.ts";
import { jobWarnings } from "./job-warnings.ts";
import { checkLifetimes, dropArchive } from "./lifetimes.ts";
import { LONGEST_V1_TOPIC } from "./moves.ts";
import { retriesStep } from "./retries-step.ts";
import type { Step } from "./step.ts";
import { topicsStep } from "./topics-step.ts";
import { transactionsStep } from "./transactions-step.ts";

/** An import runs these in order. A handover runs them in reverse, so that it lists the topics last. */
const STEPS: readonly Step[] = [topicsStep, groupsStep, retriesStep, delaysStep, transactionsStep];

const HOUR_MS = 3_600_000;

export interface Handover {
  readonly dir: string;
  readonly topics: number;
  /** For RocketMQ's broker.conf, under its own names. */
  readonly settings: Readonly<Record<string, string | number>>;
  readonly warnings: readonly string[];
}

export function importerFor(state: BrokerState, { transactionTimeout }: BrokerSettings): Importer {
  return async (disk, paths) => {
    const config = new ConfigFiles(disk, paths);
    const prepared: Awaited<ReturnType<Step["prepareImport"]>>[] = [];
    for (const step of STEPS) prepared.push(await step.prepareImport(config));
    return async (store) => {
      const { clock } = store;
      const scheduler = new Scheduler(clock);
      await using tasks = new AsyncDisposableStack();
      scheduler.start();
      tasks.defer(() => scheduler.shutdown());
      const journal = new Journal(store, state, new LongPolls(scheduler, clock));
      const warn = (text: string): void => logger("broker", "rocketmq").warn("{text}", { text });
      for (const apply of prepared) {
        await apply({ store, state, journal, warn, transactionTimeoutMs: transactionTimeout });
        await store.flush();
      }
    };
  };
}

/** Closes the broker's store, and leaves its directory ready for RocketMQ. */
export function handOverToRocketmq(broker: Broker, { losesArchived = false } = {}): Promise<Handover> {
  return broker.takeApart((services) => handOver(broker.store, services, losesArchived));
}

async function handOver(
  store: MigratingStore,
  { state, journal, timers, losses }: Services,
  losesArchived: boolean,
): Promise<Handover> {
  await losses.writeOff();
  const { disk, paths, queues, files } = store;
  const config = new ConfigFiles(disk, paths);
  const warnings = new Set([
    ...(await checkLifetimes(store, state, losesArchived)),
    ...jobWarnings(state),
    ...(await attachmentWarnings(store, state)),
  ]);
  const parts = { store, state, journal, timers, warn: (text: string): void => void warnings.add(text) };
  for (const step of STEPS.toReversed()) await step.writeConfig(config, parts);
  await store.beginHandover();
  for (const step of STEPS) await step.giveBack?.(parts);
  await dropArchive(store);

  await store.closeForRocketmq(async () => {
    for (const { topic } of await exportQueues(paths.queues, queues, files.minOffset)) {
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
      mappedFileSizeCommitLog: files.fileSize,
      mappedFileSizeConsumeQueue: queues.fileOptions.fileBytes,
      fileReservedTime: Math.ceil(store.retentionMs / HOUR_MS),
    },
    warnings: [...warnings],
  };
}
