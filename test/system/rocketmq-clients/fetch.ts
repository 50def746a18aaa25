/** Fetches and compiles the clients and RocketMQ ahead of their tests, for .ci/run. */
import { scratchDir } from "../../support/server.ts";
import { DRIVERS, rocketmqServer } from "./programs.ts";

for (const build of [rocketmqServer, ...Object.values(DRIVERS)]) {
  using home = scratchDir();
  build(home.path);
}
