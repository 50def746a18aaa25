import { open } from "keelmq";
import { connect, type Keelmq } from "keelmq/client";

export * as http from "keelmq/http";
export { MappedFile, MappedFileQueue } from "keelmq/store";

export async function firstBody(url?: string): Promise<Uint8Array | undefined> {
  await using mq: Keelmq = url ? await connect(url) : await open("./data", { flush: "async" });
  await mq.send("orders", { total: 42 }, { keys: ["o-7"] });
  return (await mq.read("orders")).messages[0]?.body;
}

// @ts-expect-error The options are typed, and not `any`.
await open("./data", { flush: "sometimes" });
