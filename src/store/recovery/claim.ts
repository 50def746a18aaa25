import { BrokerError } from "../../runtime/errors.ts";
import { finishUpdate } from "../backup/update.ts";
import { lockStore, markOpen, refuseOtherUse, type StorePaths } from "../directory.ts";
import { makeDirectories, together } from "../disk/files.ts";
import type { Importer, Settings } from "../options.ts";
import { refuseReplica } from "../replication/epoch-history.ts";
import { isNewlyForeign, type Survey, surveyStore } from "./survey.ts";
import { awaitsImport, refuseDamage } from "./takeover.ts";

export interface Claim {
  readonly survey: Survey;
  /** Whoever had the store last did not close it. */
  readonly wasLeftOpen: boolean;
  /** RocketMQ had the store last. */
  readonly importing: boolean;
  readonly applyImport: Awaited<ReturnType<Importer>> | undefined;
}

/** Locks a directory and marks it as open, unless this start must not have it. The lock is left on `opened`. */
export async function claimDirectory(
  paths: StorePaths,
  settings: Settings,
  opened: AsyncDisposableStack,
): Promise<Claim> {
  const { disk } = settings;
  await makeDirectories(disk, paths.root, 0);
  await refuseOtherUse(disk, paths);
  const lock = await lockStore(disk, paths);
  opened.defer(() => lock.close());
  if (!settings.copies) await refuseReplica(disk, paths);
  await finishUpdate(disk, paths);
  const survey = await surveyStore(disk, paths);
  if (settings.retentionMs === undefined && (await isNewlyForeign(disk, survey)))
    throw retentionNeeded(paths);
  const importing = await awaitsImport(disk, survey);
  const applyImport = importing ? await settings.importer?.(disk, paths) : undefined;
  if (importing) await refuseDamage(disk, survey);
  await together([paths.own, paths.log, paths.queues].map((path) => makeDirectories(disk, path)));
  const wasLeftOpen = (await disk.stat(paths.abort)) !== undefined;
  await markOpen(disk, paths, lock);
  return { survey, wasLeftOpen, importing, applyImport };
}

function retentionNeeded(paths: StorePaths): BrokerError {
  return new BrokerError("invalid_setting", {
    problem: `${paths.root} is RocketMQ's store, and a default retention could delete its messages`,
    remedy: "say how long to keep them, as in --retention 72h; `keelmq inspect` shows what that would delete",
  });
}
