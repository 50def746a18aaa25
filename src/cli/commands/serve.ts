import process from "node:process";
import type { Command } from "commander";
import { Broker } from "../../broker/broker.ts";
import type { Parsed } from "../../broker/settings.ts";
import { createApp } from "../../http/app.ts";
import { listen } from "../../http/listen.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { logToStandardError } from "../log-sink.ts";
import { addSettings, SERVE_SETTINGS } from "../settings.ts";
import { examples } from "../terminal.ts";

const log = logger("serve");

/** What requests get of the 10 s that a stop may take. The rest is for the last flush. */
const DRAIN_MS = 7000;
const LOOPBACK = /^(localhost|127(\.\d{1,3}){3}|::1)$/i;

export function addServe(program: Command): void {
  const command = program
    .command("serve")
    .description("run the broker until SIGTERM or SIGINT")
    .addHelpText(
      "after",
      examples(
        "keelmq serve",
        "keelmq serve --dir /var/lib/keelmq --port 8000",
        "KEELMQ_FLUSH=async keelmq serve",
      ),
    );
  const settings = addSettings(command, SERVE_SETTINGS);
  command.action(() => serve(settings()));
}

async function serve({
  dir,
  host,
  port,
  insecure,
  ...settings
}: Parsed<typeof SERVE_SETTINGS>): Promise<void> {
  if (!insecure && !LOOPBACK.test(host)) {
    throw new BrokerError("invalid_setting", {
      problem: `--host ${quote(host)} is not loopback, so anyone who reaches it could read and send`,
      remedy: "listen on 127.0.0.1, or add --insecure if the network is trusted",
    });
  }
  logToStandardError(settings);
  const stopSignal = nextStopSignal();
  const broker = await Broker.open(dir, settings);
  try {
    const draining = new AbortController();
    const listener = listen(createApp(broker, { draining: draining.signal }), { host, port });
    console.log("%s", `keelmq is listening on ${listener.url}`);
    log.info("Stopping on {signal}", { signal: await stopSignal });
    draining.abort();
    await listener.stop(DRAIN_MS);
  } finally {
    await broker.close();
  }
}

/** The handlers stay, so a signal that is delivered twice, as under `npm run`, does not cut the drain short. */
function nextStopSignal(): Promise<string> {
  return new Promise((resolve) => {
    for (const name of ["SIGTERM", "SIGINT"] as const) process.on(name, () => resolve(name));
  });
}
