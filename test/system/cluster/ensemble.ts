import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ZooKeeper } from "../../../scripts/zookeeper.ts";
import { until } from "../../support/server.ts";
import { TICK_MS } from "./support.ts";

const PORT = 2181;

/** A ZooKeeper server on each of these hosts of a sandbox, whose end is theirs too. */
export async function startEnsemble(directory, hosts) {
  const ensemble = hosts.map(({ address }) => address);
  const servers = await Promise.all(
    hosts.map(({ name, address, launcher }) =>
      ZooKeeper.start(join(directory, name), TICK_MS, { host: address, port: PORT, ensemble, launcher }),
    ),
  );
  return {
    hosts,
    servers,
    address: servers.map(({ address }) => address).join(),
    /** Waits for a server that is a `leader` or a `follower`. */
    find: (mode) =>
      until(async () => {
        const index = (await Promise.all(servers.map((server) => server.mode()))).indexOf(mode);
        return index === -1 ? sleep(TICK_MS) : { server: servers[index], host: hosts[index] };
      }),
  };
}
