// `BUNDLE URL` runs a bundle with only the web's globals: no process, no Buffer, and timers that are numbers.
import { readFileSync } from "node:fs";
import process from "node:process";
import { runInNewContext } from "node:vm";

const [bundle, url] = process.argv.slice(2);
const WEB = `AbortController AbortSignal atob btoa clearTimeout console crypto DOMException fetch Headers performance
  queueMicrotask ReadableStream Request Response TextDecoder TextEncoder Uint8Array URL URLSearchParams`;
const SET_IMMEDIATE = {
  absent: {},
  throwing: {
    setImmediate() {
      throw new Error("setImmediate is not supported here");
    },
  },
};

for (const [name, extra] of Object.entries(SET_IMMEDIATE)) {
  const globals = {
    ...Object.fromEntries(WEB.split(/\s+/).map((each) => [each, globalThis[each]])),
    ...extra,
    setTimeout: (...args) => Number(setTimeout(...args)),
  };
  runInNewContext(readFileSync(bundle, "utf8"), globals);
  console.log(`${name}: ${await globals.handle(url, name)}`);
}
