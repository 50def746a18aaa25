/**
 * A Hono app that answers at once and does the slow part later, with the broker in its own process.
 *
 *   bun examples/background-jobs.ts
 *   curl localhost:3000/signups --json '{"email":"ada@example.com"}'
 */
import process from "node:process";
import { Hono } from "hono";
import { open } from "keelmq";

const mq = await open("./keelmq-data");

mq.consume(
  "emails",
  "mailer",
  async (message) => {
    // Send the email here. Returning acknowledges the job, and throwing retries it.
    const { to, subject } = message.json();
    console.log("Emailed", JSON.stringify({ to, subject }));
  },
  { concurrency: 8, maxAttempts: 5, onError: (error) => console.error(error) },
);

const app = new Hono();

app.post("/signups", async (c) => {
  const email = (await c.req.json().catch(() => null))?.email;
  if (typeof email !== "string") return c.text('Send JSON like {"email":"ada@example.com"}\n', 400);
  // Both jobs are on disk before the answer goes out, or neither is.
  const [welcome, tips] = await mq.sendBatch("emails", [
    { body: { to: email, subject: "Welcome" } },
    { body: { to: email, subject: "Three tips" }, delay: "2d" },
  ]);
  return c.json({ welcome, tips }, 202);
});

// Closing lets the running jobs finish.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => mq.close().then(() => process.exit()));

export default { hostname: "127.0.0.1", fetch: app.fetch };
