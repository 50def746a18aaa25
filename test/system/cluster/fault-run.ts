/** Clients work on a real cluster while faults strike it. The seed chooses the faults, and not their timing. */
import { fileURLToPath } from "node:url";
import { CERTIFICATE } from "./fault-run-stage.ts";
import { runInSandbox } from "./namespaces.ts";

const SCRIPT = fileURLToPath(new URL("fault-run-script.ts", import.meta.url));

/**
 * Takes `seed`, `faults`, and any settings of the brokers or their `command`. With `kinds`, those strike in order,
 * and always the leader of the first shard. With `trace`, each fault is printed, and `logs` is not cut short.
 */
export async function faultRun(options) {
  return JSON.parse(
    await runInSandbox(SCRIPT, [JSON.stringify(options)], { NODE_EXTRA_CA_CERTS: CERTIFICATE }),
  );
}
