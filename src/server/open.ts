import { traceSends } from "../api/tracing.ts";
import type { Keelmq } from "../api/types.ts";
import type { Broker } from "../broker/broker.ts";
import { BROKER_SETTINGS, type BrokerOptions } from "../broker/settings.ts";
import { CLUSTER_SETTINGS, type ClusterOptions, wantsCluster } from "../cluster/settings.ts";
import { HTTP_SETTINGS, type HttpOptions } from "../http/settings.ts";
import { BrokerError } from "../runtime/errors.ts";
import { parseSettings, toggle } from "../runtime/settings.ts";
import { pathsOf } from "../store/directory.ts";
import { stopWorkersOfOldCode, trackWorkers } from "./hot-reload.ts";
import { openBroker } from "./open-broker.ts";
import { PROTOCOL_SETTINGS, type ProtocolAddresses, type ProtocolOptions } from "./protocols.ts";
import { openThrowaway, wantsThrowaway } from "./throwaway-store.ts";

export interface OpenOptions extends BrokerOptions, HttpOptions, ClusterOptions, ProtocolOptions {
  /**
   * Gives the broker that this process has open on the directory, if it has one. For hot reload: after an edit
   * under `bun --hot`, it also stops the workers that the old code started.
   */
  readonly reuse?: boolean | undefined;
}

export interface OpenBroker extends Keelmq, Partial<ProtocolAddresses> {
  /** Where it serves HTTP, if it was opened with `port`. */
  readonly url?: string;
  /**
   * Reads the token file, RocketMQ's ACL file and the certificate again, as SIGHUP makes `keelmq serve` do. If a file
   * is bad, its old content stays in force, the others are still read, and this rejects.
   */
  reloadAccess(): Promise<void>;
}

const OPEN_SETTINGS = {
  ...BROKER_SETTINGS,
  ...HTTP_SETTINGS,
  ...CLUSTER_SETTINGS,
  ...PROTOCOL_SETTINGS,
  reuse: { schema: toggle(), help: "give the open broker" },
};

type Registered = OpenBroker & Pick<Broker, "isOpen" | "closed">;

/** On the global object, because a hot reload evaluates this module again. */
const REGISTRY = Symbol.for("keelmq.brokers");
const shared = globalThis as { [REGISTRY]?: Map<string, Promise<Registered>> };

/**
 * Opens the store in a directory, making it if need be, and recovers it if it was not closed.
 * `":memory:"` gives a new store that is deleted when it is closed.
 *
 * ```ts
 * await using mq = await open("./data");
 * await mq.send("orders", { total: 42 });
 * ```
 */
export async function open(directory: string, options: OpenOptions = {}): Promise<OpenBroker> {
  const { reuse, ...settings } = parseSettings(OPEN_SETTINGS, options);
  const serves = wantsCluster(settings) || wantsHttp(options);
  const { root } = pathsOf(directory);
  const isThrowaway = wantsThrowaway(directory);
  const key = isThrowaway ? directory : root;
  const openIn = async (folder: string): Promise<Registered> => {
    if (!serves) return Object.assign(await openBroker(folder, settings), { reloadAccess: async () => {} });
    // Only now, so that a program that serves nothing does not load the routes.
    const { startServing } = await import("./serving.ts");
    const { mq, url, addresses, reloadAccess } = await startServing(folder, settings);
    return Object.assign(mq, { url, reloadAccess, ...addresses });
  };
  shared[REGISTRY] ??= new Map();
  const brokers = shared[REGISTRY];
  const earlier = brokers.get(key);
  const opening = (async (): Promise<Registered> => {
    const broker = await earlier?.catch(() => undefined);
    if (reuse && broker?.isOpen) {
      stopWorkersOfOldCode(broker);
      return broker;
    }
    // One that is closing still has the lock.
    if (broker && !broker.isOpen) await broker.closed;
    const opened = await (isThrowaway ? openThrowaway(openIn) : openIn(root));
    trackWorkers(opened);
    return traceSends(opened);
  })();
  const current = opening.catch((error: unknown) => earlier ?? Promise.reject(error));
  brokers.set(key, current);
  const forget = (): void => void (brokers.get(key) === current && brokers.delete(key));
  current.then((broker) => broker.closed.then(forget), forget);
  return opening;
}

function wantsHttp(options: HttpOptions): boolean {
  if (options.port !== undefined) return true;
  const idle = Object.keys({ ...HTTP_SETTINGS, ...PROTOCOL_SETTINGS }).find(
    (name) => options[name as keyof HttpOptions] !== undefined,
  );
  if (idle === undefined) return false;
  throw new BrokerError("invalid_setting", {
    problem: `The setting ${idle} is for serving, which this broker was not asked to do`,
    remedy: "add port, or leave it out",
  });
}
