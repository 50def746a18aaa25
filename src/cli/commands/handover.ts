import type { Command } from "commander";
import { BROKER_SETTINGS } from "../../broker/settings.ts";
import { handOverToRocketmq } from "../../rocketmq/migration/migration.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { parseSettings } from "../../runtime/settings.ts";
import { openBroker } from "../../server/open-broker.ts";
import { notAStore, pathsOf } from "../../store/directory.ts";
import { realDisk } from "../../store/disk/real-disk.ts";
import { addSettings, STORE_SETTINGS } from "../settings.ts";
import { examples, print, warn } from "../terminal.ts";

/** A handover expires no message, however long it takes and however little room there is. */
const NO_CLEANING = { cleanDelay: "20d", minFree: 0 };

interface Options {
  readonly json?: boolean;
  readonly loseArchived?: boolean;
}

export function addHandover(program: Command): void {
  const command = program
    .command("handover")
    .description("ready a stopped store for RocketMQ, and print the settings that RocketMQ needs")
    .addHelpText("after", examples("keelmq handover --dir ./keelmq-data >> broker.conf"));
  const settings = addSettings(command, STORE_SETTINGS);
  command.option(
    "--lose-archived",
    "go ahead although RocketMQ cannot read the archived messages, and delete them",
  );
  command
    .option("--json", "print the result as JSON")
    .action(async ({ json, loseArchived = false }: Options) => {
      const { dir } = settings();
      await checkIsOurs(dir);
      await using broker = await openBroker(dir, parseSettings(BROKER_SETTINGS, NO_CLEANING));
      const handover = await handOverToRocketmq(broker, { losesArchived: loseArchived });
      if (json) return print([JSON.stringify(handover)]);
      for (const warning of handover.warnings) warn(warning);
      await print([
        "# The store is ready for RocketMQ. Its broker.conf needs these settings:",
        ...Object.entries(handover.settings).map(([name, value]) => `${name}=${propertyValue(value)}`),
      ]);
    });
}

async function checkIsOurs(dir: string): Promise<void> {
  const paths = pathsOf(dir);
  if (!(await realDisk.stat(paths.log))) throw notAStore(paths);
  if ((await realDisk.stat(paths.own)) || !(await realDisk.stat(paths.rocketmqCheckpoint))) return;
  throw new BrokerError("invalid_request", {
    problem: `${paths.root} is RocketMQ's store, and keelmq has not opened it`,
    remedy: "start RocketMQ on it as it is",
  });
}

/** Java reads a properties file as Latin-1, with backslash escapes. */
function propertyValue(value: string | number): string {
  return String(value).replace(
    /\\|[^ -~]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
