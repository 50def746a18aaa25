import { Transport } from "../client/transport.ts";
import type { Membership } from "./membership.ts";
import { PEER_PATH } from "./replication/protocol.ts";

const TIMEOUT_MS = 1000;

/** Gathers a figure for each shard from the brokers that lead them. One that does not answer soon is left out. */
export async function askLeaders<Figure>(
  membership: Membership,
  path: string,
  own: Record<number, Figure> | Promise<Record<number, Figure>>,
): Promise<Record<number, Figure>> {
  const { view, self, identity } = membership;
  const leaders = new Set(Array.from(view.shards.values(), ({ leader }) => leader));
  const answers = [...view.brokers]
    .filter(([id]) => id !== self && leaders.has(id))
    .map(([, { url }]) =>
      Transport.toPeer(url + PEER_PATH, { token: identity.secret, timeout: TIMEOUT_MS })
        .call<Record<number, Figure>>({ method: "GET", path })
        .catch(() => ({})),
    );
  return Object.assign({}, ...(await Promise.all([...answers, own])));
}
