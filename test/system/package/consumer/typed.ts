import { open } from "keelmq";
import {
  connect,
  type Delivery,
  type Handler,
  type Keelmq,
  Postpone,
  type StandardSchema,
} from "keelmq/client";

export * as http from "keelmq/http";
export { MappedFile, MappedFileQueue } from "keelmq/store";

export async function firstBody(url?: string): Promise<Uint8Array | undefined> {
  await using mq: Keelmq = url ? await connect(url) : await open("./data", { flush: "async" });
  await mq.send("orders", { total: 42 }, { keys: ["o-7"] });
  return (await mq.read("orders")).messages[0]?.body;
}

// @ts-expect-error The options are typed, and not `any`.
await open("./data", { flush: "sometimes" });

declare const schema: StandardSchema<{ to: string; at: string }, { to: string; at: Date }>;

export async function typedJobs(mq: Keelmq): Promise<number> {
  const emails = mq.jobs("emails", { schema, rate: { max: 10, per: "1s" } });
  await emails.add({ to: "ada", at: "2030-01-01" }, { priority: 9 });
  // @ts-expect-error `add` takes the schema's input.
  await emails.add({ to: "ada", at: new Date() });
  // @ts-expect-error So does `schedule`.
  await emails.schedule("digest", { every: "1h" }, { to: 1 });
  emails.work((job, { progress }) => progress(job.data.at.getTime()));
  // @ts-expect-error A handler gets the schema's output.
  emails.work((job) => job.data.at.toUpperCase());

  const sums = mq.jobs<number[], { sum: number }>("sums");
  sums.work(async ({ data, attempt }) => {
    if (attempt > 1) throw new Postpone("5m");
    return { sum: data.reduce((a, b) => a + b) };
  });
  // @ts-expect-error A handler returns the result's type.
  sums.work(() => "three");
  // @ts-expect-error `addBulk` is typed as `add` is.
  await sums.addBulk([{ data: ["1"] }]);
  const job = await sums.add([1, 2]);
  // @ts-expect-error The result is typed, and not `any`.
  (await sums.get(job.id)).result?.total;
  return (await job.result({ wait: "1m" })).sum;
}

export function typedHandlers(mq: Keelmq, handler: Handler, message: Delivery, signal: AbortSignal): void {
  handler(message, { signal });
  mq.consume("t", "g", handler);
  mq.consume("t", "g", (_, { progress }) => progress(1));
}
