/**
 * A worker in a process of its own, on Node, Bun or Deno. Start as many as you like: they share the queue.
 *
 *   dist/keelmq serve
 *   node examples/remote-worker.js
 *   dist/keelmq send pings '{"url":"http://127.0.0.1:7480/healthz"}'
 */
import process from "node:process";
import { connect, RetryAfter, Unrecoverable } from "keelmq/client";

const mq = connect(process.env.KEELMQ_URL ?? "http://127.0.0.1:7480");

async function ping(message, { signal }) {
  const { url } = message.json();
  const { ok, status } = await fetch(url, { method: "HEAD", signal });
  if (status === 429) throw new RetryAfter("1m");
  if (status === 404) throw new Unrecoverable(`${url} does not exist`);
  if (!ok) throw new Error(`${url} answered ${status}`);
  console.log(`Pinged on attempt ${message.attempt}`);
}

const worker = mq.consume("pings", "pinger", ping, {
  concurrency: 16,
  maxAttempts: 5,
  backoff: { initial: "500ms", max: "1m" },
  onError: (error) => console.error(error.message),
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, async () => {
    await worker.stop({ timeout: "10s" });
    await mq.close();
  });
}
