import { traceSends } from "../api/tracing.ts";
import type { Broker } from "../broker/broker.ts";
import { CLUSTER_SETTINGS } from "../cluster/settings.ts";
import { BrokerError } from "../runtime/errors.ts";
import { duration, parseSettings } from "../runtime/settings.ts";
import { parseTime } from "../runtime/units.ts";
import { openBroker } from "../server/open-broker.ts";
import { FOLDER_SETTINGS, folderOpener } from "../server/open-folder.ts";
import { openThrowaway } from "../server/throwaway-store.ts";
import { Activity } from "./activity.ts";
import { drivenClock } from "./driven-clock.ts";
import { idle } from "./idle.ts";
import { watchedJob } from "./job-waits.ts";
import { JumpingClock } from "./jumping-clock.ts";
import { TestWorkers } from "./test-workers.ts";
import type { TestBroker, TestBrokerOptions } from "./types.ts";
import { WatchedDisk } from "./watched-disk.ts";

const TEST_SETTINGS = {
  ...FOLDER_SETTINGS,
  flush: { ...FOLDER_SETTINGS.flush, default: "async" },
  // Days of retention make and delete many segments, and small ones go faster.
  segmentSize: { ...FOLDER_SETTINGS.segmentSize, default: "64MiB" },
  cleanPause: { ...FOLDER_SETTINGS.cleanPause, default: "0s" },
  handlerWait: { schema: duration(), default: "250ms", help: "how long the clock waits for a handler" },
  idleTimeout: { schema: duration(1), default: "3s", help: "how long idle waits" },
} as const;

/**
 * Opens a real broker on a temporary store, which is deleted when it is closed. Its clock moves only when told to.
 *
 * ```ts
 * await using mq = await testBroker();
 * await mq.send("reminders", "Call Ada", { delay: "3d" });
 * await mq.clock.advance("3d");
 * ```
 */
export async function testBroker({ now, ...options }: TestBrokerOptions = {}): Promise<TestBroker> {
  refuseCluster(options);
  const { handlerWait, idleTimeout, ...settings } = parseSettings(TEST_SETTINGS, options);
  const clock = new JumpingClock(now === undefined ? undefined : parseTime(now, "now"));
  const watched = new WatchedDisk();
  const openIn = folderOpener(settings, options, (folder) =>
    openBroker(folder, settings, { clock, disk: watched.disk }),
  );
  const opened = await openThrowaway(openIn);
  // With no cluster, that is the broker itself.
  const broker = opened as typeof opened & Broker;
  const workers = new TestWorkers(broker, clock, handlerWait);
  const activity = new Activity(broker, clock, watched, idleTimeout);
  const parts = { services: broker.services, clock, activity, workers };
  const [close, job] = [broker.close.bind(broker), broker.job.bind(broker)];
  const additions: Pick<TestBroker, "clock" | "idle" | "consume" | "job" | "close"> = {
    clock: drivenClock(parts),
    idle: (subject?: Parameters<typeof idle>[1], group?: string) => idle(parts, subject, group),
    consume: workers.consume,
    job: watchedJob(job, clock, idleTimeout),
    close: () => workers.stopAll().then(close),
  };
  return traceSends(Object.assign(opened, additions));
}

function refuseCluster(options: object): void {
  const given = Object.entries(options).find(
    ([name, value]) => name in CLUSTER_SETTINGS && value !== undefined,
  );
  if (!given) return;
  throw new BrokerError("invalid_setting", {
    problem: `The setting ${given[0]} is for a cluster, which a test broker cannot join`,
    remedy: "leave it out, or use open()",
  });
}
