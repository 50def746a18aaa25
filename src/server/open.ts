import { traceSends } from "../api/tracing.ts";
import type { Keelmq } from "../api/types.ts";
import type { Broker } from "../broker/broker.ts";
import type { BrokerOptions } from "../broker/settings.ts";
import type { ClusterOptions } from "../cluster/settings.ts";
import type { HttpOptions } from "../http/settings.ts";
import { parseSettings, toggle } from "../runtime/settings.ts";
import { pathsOf } from "../store/directory.ts";
import { stopWorkersOfOldCode, trackWorkers } from "./hot-reload.ts";
import { FOLDER_SETTINGS, folderOpener } from "./open-folder.ts";
import type { ProtocolAddresses, ProtocolOptions } from "./protocols.ts";
import { openThrowaway, wantsThrowaway } from "./throwaway-store.ts";

/** The options of `open`. All but `reuse` are settings of `keelmq serve`, in camel case. */
export interface OpenOptions extends BrokerOptions, HttpOptions, ClusterOptions, ProtocolOptions {
  /**
   * Gives the broker that this process has open on the directory, if it has one. For hot reload: after an edit
   * under `bun --hot`, it also stops the workers that the old code started.
   */
  readonly reuse?: boolean | undefined;
}

/** A broker in this process. `rocketmq` and `sqs` list where it answers those protocols, as `host:port`. */
export interface OpenBroker extends Keelmq, Partial<ProtocolAddresses> {
  /** Where it serves HTTP, if it was opened with `port`. */
  readonly url?: string;
  /**
   * Reads the token file, SQS's key file, RocketMQ's ACL file and the certificate again, as SIGHUP makes
   * `keelmq serve` do. If a file is bad, its old content stays in force, the others are still read, and this rejects.
   */
  reloadAccess(): Promise<void>;
}

const OPEN_SETTINGS = { ...FOLDER_SETTINGS, reuse: { schema: toggle(), help: "give the open broker" } };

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
  const openIn = folderOpener(settings, options);
  const { root } = pathsOf(directory);
  const isThrowaway = wantsThrowaway(directory);
  const key = isThrowaway ? directory : root;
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
