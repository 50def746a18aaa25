// Prints which versions of this file took the jobs that this version sent.
import { open } from "keelmq";

const VERSION = 1;
const JOBS = 12;
const TOPICS = ["emails", "orders"];

globalThis.taken = [];
// As in a program of several modules, where a second open must not stop the first one's worker.
for (const topic of TOPICS) {
  const mq = await open("./hot", { reuse: true });
  mq.consume(topic, "workers", () => void globalThis.taken.push(`${topic} ${VERSION}`));
}
const mq = await open("./hot", { reuse: true });
for (let job = 1; job <= JOBS; job++) {
  await mq.send(TOPICS[job % 2], "work");
  while (globalThis.taken.length < job) await new Promise((resolve) => setTimeout(resolve, 5));
}
console.log(`version ${VERSION} sent to ${[...new Set(globalThis.taken)].sort().join(", ")}`);
