import { join } from "node:path";
import { javaCommand } from "../scripts/java.ts";
import type { Command } from "../scripts/project.ts";

export const ROCKETMQ_VERSION: string = "5.3.3";

/** Starts RocketMQ's store, given the arguments of store-driver.ts. The first call builds the driver. */
export function rocketmqStore(jvmFlags: readonly string[]): Command {
  const sources = [join(import.meta.dirname, "java", "StoreDriver.java")] as const;
  return javaCommand({ version: ROCKETMQ_VERSION, artifacts: ["rocketmq-store"], sources }, jvmFlags);
}
