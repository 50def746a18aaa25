import { launch, runCommand, startServer } from "../support/server.ts";

export const HOSTILE = 'a"<b>\r\n\x1b[2J\x9b\u202e';
export const AS_SHOWN = 'a"<b>\\u000d\\u000a\\u001b[2J\\u009b\\u202e';

export const jsonLines = (text) =>
  text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
export const numbered = (count) => Array.from({ length: count }, (_, n) => `line ${n}`);

/** A broker, and the executable pointed at it. */
export async function startWithCommands(options = {}) {
  const server = await startServer(options);
  const env = { KEELMQ_URL: server.url };
  return {
    ...server,
    env,
    run: (...args) => runCommand(args, { env }),
    launch: (...args) => launch(args, { env }),
    fill: (topic, bodies) =>
      server.mq.sendBatch(
        topic,
        bodies.map((body) => ({ body })),
      ),
  };
}
