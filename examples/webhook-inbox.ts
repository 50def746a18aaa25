/**
 * Takes GitHub's webhooks: checks the signature, stores each delivery once, answers, and works on it later.
 *
 *   WEBHOOK_SECRET=... bun examples/webhook-inbox.ts
 */
import { createHmac, timingSafeEqual } from "node:crypto";
import process from "node:process";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { isRepeat, open } from "keelmq";

const secret = process.env.WEBHOOK_SECRET;
if (!secret) throw new Error("Set WEBHOOK_SECRET to the webhook's secret");

const mq = await open("./keelmq-data");

// Every event is kept, and this group takes only the pushes. Another group can take others, now or later.
mq.consume("github", "deploys", (message) => console.log("Deploying", JSON.stringify(message.json().ref)), {
  tags: ["push"],
  onError: (error) => console.error(error),
});

const app = new Hono();

app.post("/github", bodyLimit({ maxSize: 4 * 1024 * 1024 }), async (c) => {
  const body = new Uint8Array(await c.req.arrayBuffer());
  const expected = Buffer.from(`sha256=${createHmac("sha256", secret).update(body).digest("hex")}`);
  const given = Buffer.from(c.req.header("X-Hub-Signature-256") ?? "");
  if (given.length !== expected.length || !timingSafeEqual(given, expected))
    return c.text("Bad signature\n", 401);

  const sent = await mq.send("github", body, {
    tag: c.req.header("X-GitHub-Event"),
    idempotencyKey: c.req.header("X-GitHub-Delivery"),
  });
  return c.json({ id: sent.id }, isRepeat(sent) ? 200 : 202);
});

for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => mq.close().then(() => process.exit()));

export default { hostname: "127.0.0.1", fetch: app.fetch };
