import process from "node:process";
import type { Command } from "commander";
import { Broker } from "../../broker/broker.ts";
import type { Parsed } from "../../broker/settings.ts";
import { wantsCluster } from "../../cluster/settings.ts";
import { prepareServer } from "../../http/server.ts";
import { logger } from "../../runtime/logging.ts";
import { logToStandardError } from "../log-sink.ts";
import { addSettings, SERVE_SETTINGS } from "../settings.ts";
import { examples } from "../terminal.ts";

type Settings = Parsed<typeof SERVE_SETTINGS>;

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
        "keelmq serve --zookeeper zk1:2181,zk2:2181,zk3:2181 --host 10.0.0.5 --token-file tokens.txt",
        "KEELMQ_FLUSH=async keelmq serve",
      ),
    );
  const settings = addSettings(command, SERVE_SETTINGS);
  command.action(() => serve(settings()));
}

async function serve(settings: Settings): Promise<void> {
  logToStandardError(settings);
  const stopSignal = nextStopSignal();
  await using parts = new AsyncDisposableStack();
  const url = await (wantsCluster(settings)
    ? joinCluster(settings, parts, stopSignal)
    : runAlone(settings, parts));
  console.log("%s", `keelmq is listening on ${url}`);
  log.info("Stopping on {signal}", { signal: await stopSignal });
}

async function runAlone(settings: Settings, parts: AsyncDisposableStack): Promise<string> {
  const startServer = prepareServer(settings);
  const broker = parts.use(await Broker.open(settings.dir, settings));
  return parts.use(startServer(broker)).url;
}

async function joinCluster(
  settings: Settings,
  parts: AsyncDisposableStack,
  stopSignal: Promise<string>,
): Promise<string> {
  const { serveCluster } = await import("../../http/cluster/serve.ts");
  const stopped = new AbortController();
  stopSignal.then(() => stopped.abort());
  return parts.use(await serveCluster(settings.dir, settings, { signal: stopped.signal })).url;
}

/** The handlers stay, so a signal that is delivered twice, as under `npm run`, does not cut the drain short. */
function nextStopSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const name of ["SIGTERM", "SIGINT"] as const) process.on(name, () => resolve(name));
  });
}
