/** Holds long polls at a URL. Once a line of input comes, it sends the message that they wait for. */
import { once } from "node:events";
import { connect } from "../../../src/client/index.ts";

const [url, count] = process.argv.slice(2);
const mq = connect(url);
const polls = Array.from({ length: Number(count) }, () => mq.read("idle", { offset: 0, wait: "100s" }));
await once(process.stdin, "data");
await mq.send("idle", "wake");
console.log((await Promise.all(polls)).filter(({ messages }) => messages.length === 1).length);
