// `store DIR FILE...` sends the files and then waits to be killed. `fetch DIR OUT` writes them back out.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import process from "node:process";
import { open } from "keelmq";

const [command, dir, ...paths] = process.argv.slice(2);
const mq = await open(dir, { segmentSize: "64KiB" });
if (command === "store") {
  for (const path of paths) {
    await mq.send("files", readFileSync(path), { properties: { name: basename(path) } });
  }
  console.log(String((await mq.status()).segments.count));
  setInterval(() => {}, 1000);
} else {
  mkdirSync(paths[0]);
  for (let offset = 0, end = 1; offset < end; ) {
    const page = await mq.read("files", { offset });
    for (const { properties, body } of page.messages) writeFileSync(join(paths[0], properties.name), body);
    [offset, end] = [page.nextOffset, page.maxOffset];
  }
  await mq.close();
}
