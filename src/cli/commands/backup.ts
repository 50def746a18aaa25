import process from "node:process";
import type { Command } from "commander";
import type { Keelmq } from "../../api/types.ts";
import { Transport } from "../../client/transport.ts";
import { remoteLog } from "../../cluster/remote-log.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { wholeNumber } from "../../runtime/settings.ts";
import { formatSize } from "../../runtime/units.ts";
import { backUp } from "../../store/backup/backup.ts";
import { addClientCommand } from "../connection.ts";
import { showShare } from "../progress.ts";
import { counted } from "../terminal.ts";

const STEP_LABELS = { copy: "Copying the store", verify: "Verifying the copy" } as const;

export function addBackup(program: Command): void {
  addClientCommand(program, {
    usage: "backup <DEST>",
    description: "copy a running broker's store to this machine, or update an earlier backup, and verify it",
    examples: [
      "keelmq backup ./monday",
      "keelmq serve --dir ./monday   # restores it",
      "keelmq backup ./monday-2 --shard 2",
    ],
    settings: {
      shard: { schema: wholeNumber(0), placeholder: "ID", help: "which shard, if a cluster has several" },
    },
    async run({ mq, settings: { url, token, shard }, report }, destination: string) {
      const transport = new Transport(await nearestToLeader(mq, url.split(","), shard ?? 0), { token });
      const backup = await backUp(remoteLog(transport, shard), destination, {
        signal: interruption(),
        onProgress: (step, done, total) => showShare(STEP_LABELS[step], done, total),
      });
      const { dir, records, bytes, copiedBytes } = backup;
      await report(
        backup,
        `Backed up and verified ${counted(records, "record")} (${formatSize(bytes)}) in ${dir}; ${formatSize(copiedBytes)} came from the broker`,
      );
    },
  });
}

/** The token goes only to the brokers that were named. If the leader is not one, they fetch the log from it. */
async function nearestToLeader(mq: Keelmq, urls: string[], shard: number): Promise<string[]> {
  if (urls.length === 1) return urls;
  const { shards, brokers } = await mq.cluster();
  const leader = brokers.find(({ id }) => id === shards.find((each) => each.id === shard)?.leader);
  const named = urls.find((url) => new URL(url).origin === leader?.url);
  return named ? [named] : urls;
}

/** The first signal lets the backup remove its unfinished copy. A second ends the process. */
function interruption(): AbortSignal {
  const controller = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"] as const) {
    const reason = new BrokerError("stopping", {
      problem: `${name} ended the backup, and its destination is as it was`,
      remedy: "run it again",
    });
    process.once(name, () => controller.abort(reason));
  }
  return controller.signal;
}
