/** Runs one TypeScript example of the manual, with the names that it takes for granted. */
import { readFileSync } from "node:fs";
import process from "node:process";
import { pathToFileURL } from "node:url";
import { connect } from "../../src/client/index.ts";

const mq = connect(process.env.KEELMQ_URL);
Object.assign(globalThis, {
  mq,
  orders: mq.jobs("orders", { group: "billing" }),
  isInStock: async () => true,
  remindCustomers: async () => {},
  order: { total: 42 },
  saveOrder: async () => {},
  charge: async () => console.log("charged"),
});

const printed = Promise.withResolvers();
const { log } = console;
console.log = (...values) => printed.resolve(log(...values));

const { default: app } = await import(pathToFileURL(process.argv[2]).href);
if (app) console.log(`mounted: ${(await app.request("http://127.0.0.1/mq/healthz")).status}`);
// An example that serves or consumes goes on until its reader has seen it work.
if (readFileSync(process.argv[2], "utf8").includes(".consume(")) await printed.promise;
process.exit(0);
