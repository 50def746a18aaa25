/** `keelmq`: a broker inside this process, on Bun or Deno. */
import { Broker } from "./broker/broker.ts";
import { BROKER_SETTINGS, type BrokerOptions, parseSettings, toggle } from "./broker/settings.ts";
import type { Keelmq } from "./client/types.ts";
import { pathsOf } from "./store/directory.ts";

export * from "./client/index.ts";

export interface OpenOptions extends BrokerOptions {
  /** Gives the broker that this process has open on the directory, if it has one. For hot reload. */
  readonly reuse?: boolean | undefined;
}

const OPEN_SETTINGS = { ...BROKER_SETTINGS, reuse: { schema: toggle(), help: "give the open broker" } };

/** On the global object, because a hot reload evaluates this module again. */
const REGISTRY = Symbol.for("keelmq.brokers");
const shared = globalThis as { [REGISTRY]?: Map<string, Promise<Broker>> };

/**
 * Opens the store in a directory, making it if need be, and recovers it if it was not closed.
 *
 * ```ts
 * await using mq = await open("./data");
 * await mq.send("orders", { total: 42 });
 * ```
 */
export async function open(directory: string, options: OpenOptions = {}): Promise<Keelmq> {
  const { reuse, ...settings } = parseSettings(OPEN_SETTINGS, options);
  const { root } = pathsOf(directory);
  shared[REGISTRY] ??= new Map();
  const brokers = shared[REGISTRY];
  const earlier = brokers.get(root);
  const opening = (async (): Promise<Broker> => {
    const broker = await earlier?.catch(() => undefined);
    if (reuse && broker?.isOpen) return broker;
    // One that is closing still has the lock.
    if (broker && !broker.isOpen) await broker.closed;
    return Broker.open(root, settings);
  })();
  const current = opening.catch((error: unknown) => earlier ?? Promise.reject(error));
  brokers.set(root, current);
  const forget = (): void => void (brokers.get(root) === current && brokers.delete(root));
  current.then((broker) => broker.closed.then(forget), forget);
  return opening;
}
