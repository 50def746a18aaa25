/** The compiled broker with keys on, and clients that can find nothing but it. */
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { devNull } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { NO_PROXIES } from "../../support/network.ts";
import { launch, serve } from "../../support/server.ts";
import { PYTHON_SOURCES, python } from "./programs.ts";

/** The first run fetches and builds the clients. */
export const SLOW = { timeout: 300_000 };

const KEY = { id: "KEELMQTESTKEY", secret: "made-up-secret-for-the-tests" };

/** Gives the file's path. */
export function writeKeys(dir) {
  const path = join(dir, "keys");
  writeFileSync(path, `${KEY.id} ${KEY.secret}\n`, { mode: 0o600 });
  return path;
}

export async function sqsPortOf(server) {
  return Number((await server.printed(/SQS.* on \S*?127\.0\.0\.1:(\d+)/))[1]);
}

/** A second call on the same folder opens the same store. */
export async function serveSqs(dir) {
  const server = await serve(["--dir", join(dir, "store"), "--sqs-port", "0", "--sqs-keys", writeKeys(dir)]);
  return { ...server, sqsPort: await sqsPortOf(server) };
}

/** Neither the user's own AWS settings nor a metadata service can stand in for these. */
function environment(port) {
  const inherited = Object.keys(process.env).filter((name) => name.startsWith("AWS_"));
  return {
    ...Object.fromEntries(inherited.map((name) => [name, undefined])),
    ...NO_PROXIES,
    AWS_ENDPOINT_URL: endpointAt(port),
    AWS_ACCESS_KEY_ID: KEY.id,
    AWS_SECRET_ACCESS_KEY: KEY.secret,
    AWS_REGION: "eu-west-1",
    AWS_DEFAULT_REGION: "eu-west-1",
    AWS_EC2_METADATA_DISABLED: "true",
    AWS_CONFIG_FILE: devNull,
    AWS_SHARED_CREDENTIALS_FILE: devNull,
    PYTHONPATH: PYTHON_SOURCES,
    PYTHONUNBUFFERED: "1",
    PYTHONUTF8: "1",
  };
}

export const endpointAt = (port) => `http://127.0.0.1:${port}`;

export function startClient(command, port, env = {}) {
  return launch([], { command, env: { ...environment(port), ...env } });
}

/** Gives what it printed. */
export async function runClient(command, port, env = {}) {
  const { code, stdout, stderr } = await startClient(command, port, env).ended;
  assert.equal(code, 0, stdout + stderr);
  return stdout;
}

/** A worker for the module `tasks`, in Celery's default pool. */
export function startCelery(port, env = {}) {
  const command = python("-m", "celery", "--app=tasks", "worker", "--concurrency=1", "--loglevel=INFO");
  const worker = startClient(command, port, env);
  return {
    ...worker,
    /** Not a kill, as it must stop its own child. */
    async [Symbol.asyncDispose]() {
      worker.child.kill("SIGTERM");
      await worker.ended;
    },
  };
}
