/**
 * A small back end on Hono, with the broker and its workers in the same process.
 *
 *   bun examples/back-end.ts
 *   curl localhost:3000/resets --json '{"to":"ada@example.com"}'
 *   curl localhost:3000/newsletters --json '{"to":["ada@example.com"],"subject":"News"}'
 *   curl localhost:3000/tenants/acme/contacts --json '[{"name":"Ada"}]'
 *   curl localhost:3000/reports --json '{"title":"Sales"}'
 *
 * An answer's `page` is the path of a page that says what became of its job.
 */
import process from "node:process";
import { Hono } from "hono";
import { html } from "hono/html";
import { BrokerError, type Keelmq, open } from "keelmq";
import * as v from "valibot";

const Address = v.pipe(v.string(), v.email());
const Email = v.object({ to: Address, subject: v.string() });
const Newsletter = v.object({ to: v.array(Address), subject: v.string() });
const Contact = v.object({ name: v.string() });
const Report = v.object({ title: v.string() });

/** The slow work that the app hands to others. A throw retries the job. */
export interface Services {
  sendEmail(email: v.InferOutput<typeof Email>): Promise<void>;
  pushToCrm(tenant: string, contact: v.InferOutput<typeof Contact>): Promise<void>;
  buildReport(title: string, signal: AbortSignal): Promise<string>;
}

export async function backEnd(mq: Keelmq, services: Services): Promise<Hono> {
  const emails = mq.jobs("emails", { schema: Email });
  emails.work((job) => services.sendEmail(job.data));

  // The CRM allows 10 calls a second. Each tenant is an order key, and the keys take turns.
  const contacts = mq.jobs("contacts", { schema: Contact, rate: { max: 10, per: "1s" } });
  contacts.work((job) => services.pushToCrm(job.orderKey as string, job.data), { concurrency: 10 });

  const reports = mq.jobs("reports", { schema: Report, timeout: "1m", maxAttempts: 3 });
  reports.work((job, { signal }) => services.buildReport(job.data.title, signal), { concurrency: 4 });
  // The same call at the next start changes nothing.
  await reports.schedule("nightly", { cron: "0 2 * * *", zone: "Europe/Berlin" }, { title: "Nightly" });

  const pageOf = (job: { topic: string; id: string }) => ({ page: `/jobs/${job.topic}/${job.id}` });
  const app = new Hono();

  app.post("/newsletters", async (c) => {
    const { to, subject } = v.parse(Newsletter, await c.req.json());
    const jobs = await emails.addBulk(to.map((address) => ({ data: { to: address, subject } })));
    return c.json(jobs.map(pageOf), 202);
  });

  // A reset goes next, however much other mail is waiting.
  app.post("/resets", async (c) => {
    const { to } = v.parse(v.pick(Email, ["to"]), await c.req.json());
    return c.json(pageOf(await emails.add({ to, subject: "Reset your password" }, { priority: 9 })), 202);
  });

  app.post("/tenants/:tenant/contacts", async (c) => {
    const list = v.parse(v.array(Contact), await c.req.json());
    const jobs = await contacts.addBulk(list.map((data) => ({ data, orderKey: c.req.param("tenant") })));
    return c.json(jobs.map(pageOf), 202);
  });

  // Answers with the report if it is ready within 10 seconds, and otherwise with its page alone.
  app.post("/reports", async (c) => {
    const job = await reports.add(await c.req.json());
    const { state, result } = await reports.get(job.id, { wait: "10s" });
    return c.json({ state, result, ...pageOf(job) }, state === "done" ? 200 : state === "dead" ? 502 : 202);
  });

  app.get("/jobs/:topic/:id", async (c) => {
    const jobs = [emails, contacts, reports].find(({ topic }) => topic === c.req.param("topic"));
    if (!jobs) return c.notFound();
    const { state, attempt, result, lastError } = await jobs.get(c.req.param("id"));
    // A result or an error may hold a user's text, which `html` escapes.
    return c.html(html`<!doctype html>
      <title>Job</title>
      <h1>This job is ${state}</h1>
      <p>Attempts: ${attempt}</p>
      ${result && html`<p>Result: ${result}</p>`}
      ${lastError && html`<p>Last error: ${lastError}</p>`}`);
  });

  app.onError((error) => {
    if (error instanceof BrokerError) return new Response(error.message, { status: error.status });
    if (error instanceof SyntaxError || v.isValiError(error))
      return new Response(error.message, { status: 400 });
    console.error(error);
    return new Response("Internal Server Error", { status: 500 });
  });

  return app;
}

async function start() {
  const mq = await open("./keelmq-data");
  const app = await backEnd(mq, {
    sendEmail: async (email) => console.log("Emailed", JSON.stringify(email)),
    pushToCrm: async (tenant, contact) => console.log("Pushed", JSON.stringify({ tenant, contact })),
    buildReport: async (title) => `${title}: all is well`,
  });
  // Closing lets the running jobs finish.
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => mq.close().then(() => process.exit()));
  return { hostname: "127.0.0.1", fetch: app.fetch };
}

export default import.meta.main ? await start() : undefined;
