import process from "node:process";
import type { Command } from "commander";
import { Broker } from "../../broker/broker.ts";
import type { Parsed } from "../../broker/settings.ts";
import { loneShard } from "../../broker/shard-map.ts";
import { prepareServer } from "../../http/server.ts";
import { checkRemotingWanted } from "../../remoting/settings.ts";
import { logger } from "../../runtime/logging.ts";
import { logToStandardError } from "../log-sink.ts";
import { addSettings, SERVE_SETTINGS } from "../settings.ts";
import { examples } from "../terminal.ts";

const log = logger("serve");

export function addServe(program: Command): void {
  const command = program
    .command("serve")
    .description("run the broker until SIGTERM or SIGINT")
    .addHelpText(
      "after",
      examples(
        "keelmq serve",
        "keelmq serve --dir /var/lib/keelmq --port 8000",
        "keelmq serve --host 0.0.0.0 --token-file tokens.txt --tls-cert cert.pem --tls-key key.pem",
        "keelmq serve --dir /srv/store --rocketmq-port 9876 --rocketmq-port 10911",
        "KEELMQ_FLUSH=async keelmq serve",
      ),
    );
  const settings = addSettings(command, SERVE_SETTINGS);
  command.action(() => serve(settings()));
}

async function serve(settings: Parsed<typeof SERVE_SETTINGS>): Promise<void> {
  logToStandardError(settings);
  const startServer = prepareServer(settings);
  checkRemotingWanted(settings);
  const startRemoting = settings.rocketmqPort?.length
    ? (await import("../../remoting/server.ts")).prepareRemoting(settings)
    : undefined;
  const stopSignal = nextStopSignal();
  await using broker = await Broker.open(settings.dir, settings);
  await using server = startServer(broker);
  await using remoting = await startRemoting?.(loneShard(broker));
  if (remoting) console.log("%s", `keelmq answers RocketMQ's clients on ${remoting.addresses.join(" and ")}`);
  console.log("%s", `keelmq is listening on ${server.url}`);
  log.info("Stopping on {signal}", { signal: await stopSignal });
}

/** The handlers stay, so a signal that is delivered twice, as under `npm run`, does not cut the drain short. */
function nextStopSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const name of ["SIGTERM", "SIGINT"] as const) process.on(name, () => resolve(name));
  });
}
