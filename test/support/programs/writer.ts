/** Sends numbered messages to three queues, prints how many were acknowledged, and ends as it is told. */
import { writeSync } from "node:fs";
import process from "node:process";
import { open } from "../../../src/index.ts";

const [directory, settings, count, ending] = process.argv.slice(2);
const mq = await open(directory, JSON.parse(settings));
await mq.putTopic("t", { queues: 3 });
const send = (n) => mq.send("t", `${n} ${"é".repeat(n % 200)}`, { queue: n % 3, tag: `tag${n % 2}` });
await Promise.all(Array.from({ length: Number(count) }, (_, n) => send(n)));
writeSync(1, `acknowledged by ${process.pid}\n`);

if (ending === "close") await mq.close();
if (ending === "wait") process.stdin.resume();
if (ending === "die") {
  for (let n = Number(count); n < Number(count) + 100; n++) send(n);
  process.kill(process.pid, "SIGKILL");
}
