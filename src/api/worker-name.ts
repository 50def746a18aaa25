import { checkText, invalid } from "./arguments.ts";
import { LIMITS } from "./limits.ts";

const LONGEST_HOST = 100;

interface MaybeDeno {
  readonly Deno?: { readonly permissions: { querySync(descriptor: object): { readonly state: string } } };
}

/** On the global object, so that the count goes on after a hot reload. */
const NAMING = Symbol.for("keelmq.workerNames");
const shared = globalThis as { [NAMING]?: { readonly place: string; count: number } };

/** Such as `web-1:4242:2`, for the second worker of the process 4242 on the host web-1. */
export function nextWorkerName(): string {
  shared[NAMING] ??= {
    place: [hostName() || randomWord(), globalThis.process?.pid ?? 0].join(":"),
    count: 0,
  };
  return `${shared[NAMING].place}:${++shared[NAMING].count}`;
}

export function checkWorkerName(name: string): void {
  if (checkText("name", name).length <= LIMITS.workerNameLength) return;
  throw invalid("The worker's name is too long", `use at most ${LIMITS.workerNameLength} characters`);
}

/** Undefined in a browser or an edge runtime, and where asking would bring up a prompt for permission. */
function hostName(): string | undefined {
  try {
    const permission = (globalThis as MaybeDeno).Deno?.permissions.querySync({
      name: "sys",
      kind: "hostname",
    });
    if (permission && permission.state !== "granted") return undefined;
    return globalThis.process?.getBuiltinModule?.("node:os").hostname().slice(0, LONGEST_HOST);
  } catch {
    // Some edge runtimes have the module, with functions that only throw.
    return undefined;
  }
}

function randomWord(): string {
  return Math.random().toString(36).slice(2, 10);
}
