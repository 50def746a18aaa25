// Uses the disk threads, and each part that is loaded on demand.
import { open } from "keelmq";

const mq = await open("./serving", { port: 0 });
const { id } = await mq.send("orders", "hello");
const page = await (await fetch(mq.url)).text();
const seen = { body: (await mq.get(id)).text(), console: page.includes("<title>keelmq</title>") };
for (const path of ["/metrics", "/openapi.json"]) seen[path] = (await fetch(mq.url + path)).status;
await mq.close();
console.log(JSON.stringify(seen));
