/** The command line, with a leader that acknowledges before its followers have anything. */
import { InSync } from "../../../src/cluster/replication/in-sync.ts";

Object.defineProperty(InSync.prototype, "copiedTo", { get: () => Number.POSITIVE_INFINITY });
await import("../../../src/cli/main.ts");
