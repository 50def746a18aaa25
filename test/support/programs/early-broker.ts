/** The command line, with a leader that acknowledges before its followers have anything. */
import { Acknowledged } from "../../../src/cluster/acknowledged.ts";
import { InSync } from "../../../src/cluster/replication/in-sync.ts";

Object.defineProperty(InSync.prototype, "copiedTo", { get: () => Number.POSITIVE_INFINITY });
// It would otherwise refuse to cut what it acknowledged, and the run would never end.
Acknowledged.prototype.check = () => {};
await import("../../../src/cli/main.ts");
