/** `keelmq`: a broker inside this process, on Bun or Deno. */
export * from "./client/index.ts";
export { type OpenBroker, type OpenOptions, open } from "./server/open.ts";
