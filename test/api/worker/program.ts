/** Only its worker keeps this program alive until the timer, and it never closes the broker. */
import process from "node:process";
import { connect, open } from "../../../src/index.ts";

const [target, state] = process.argv.slice(2);
const mq = target.startsWith("http:") ? connect(target) : await open(target);
if (state === "busy") await mq.send("t", "job");
const worker = mq.consume("t", "g", () => new Promise(() => {}));
setTimeout(() => worker.stop({ timeout: 0 }).then(() => console.log("stopped")), 400).unref();
