import process from "node:process";
import type { Command } from "commander";
import { logger } from "../../runtime/logging.ts";
import type { Parsed } from "../../runtime/settings.ts";
import { PROTOCOLS, type ProtocolName } from "../../server/protocols.ts";
import { startServing } from "../../server/serving.ts";
import { logToStandardError } from "../log-sink.ts";
import { addSettings, SERVE_SETTINGS } from "../settings.ts";
import { examples } from "../terminal.ts";

const log = logger("serve");

export function addServe(program: Command): void {
  const command = program
    .command("serve")
    .description("run the broker until SIGTERM or SIGINT; SIGHUP reads its credentials again")
    .addHelpText(
      "after",
      examples(
        "keelmq serve",
        "keelmq serve --dir /var/lib/keelmq --port 8000",
        "keelmq serve --host 0.0.0.0 --token-file tokens.txt --tls-cert cert.pem --tls-key key.pem",
        "keelmq serve --zookeeper zk1:2181,zk2:2181,zk3:2181 --host 10.0.0.5 --token-file tokens.txt",
        "keelmq serve --sqs-port 9324",
        "keelmq serve --dir /srv/store --rocketmq-port 9876 --rocketmq-port 10911",
        "KEELMQ_FLUSH=async keelmq serve",
      ),
    );
  const settings = addSettings(command, SERVE_SETTINGS);
  command.action(() => serve(settings()));
}

async function serve(settings: Parsed<typeof SERVE_SETTINGS>): Promise<void> {
  logToStandardError(settings);
  const { retention } = settings;
  if (retention !== undefined && retention < 1000) {
    log.warn("Messages expire after {retention} ms; if you meant hours or days, write it like 72h or 7d", {
      retention,
    });
  }
  const stopping = new AbortController();
  const stopSignal = nextStopSignal().finally(() => stopping.abort());
  const starting = startServing(settings.dir, settings, stopping.signal);
  // A SIGHUP during recovery waits for its end. A failed start is reported below, and a failed reload logs itself.
  process.on("SIGHUP", () => void starting.then(({ reloadAccess }) => reloadAccess()).catch(() => {}));
  const { mq, servers, url, addresses } = await starting;
  await using _broker = mq;
  await using _servers = servers;
  for (const name of Object.keys(addresses) as ProtocolName[]) {
    if (addresses[name].length > 0)
      console.log("%s", `keelmq answers ${PROTOCOLS[name].clients} on ${addresses[name].join(" and ")}`);
  }
  console.log("%s", `keelmq is listening on ${url}`);
  log.info("Stopping on {signal}", { signal: await stopSignal });
}

/** The handlers stay, so a signal that is delivered twice, as under `npm run`, does not cut the drain short. */
function nextStopSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const name of ["SIGTERM", "SIGINT"] as const) process.on(name, () => resolve(name));
  });
}
