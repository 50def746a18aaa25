/** `keelmq/testing`: a temporary broker with a clock that the test moves, on Bun or Deno. */
export { testBroker } from "./test-broker.ts";
export type * from "./types.ts";
