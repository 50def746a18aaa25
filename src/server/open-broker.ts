import { Broker, type BrokerOpener } from "../broker/broker.ts";
import { importerFor } from "../rocketmq/migration/migration.ts";

/** Opens a broker that can take over a store of RocketMQ's. */
export const openBroker: BrokerOpener = (directory, settings, dependencies) =>
  Broker.open(directory, settings, { ...dependencies, importerFor });
