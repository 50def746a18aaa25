/** Fetches and compiles the peers ahead of their tests, for .ci/run. */
import { BROKER_RELEASES, peerCommand, RELEASES } from "./peer.ts";

for (const { version } of RELEASES) peerCommand("StorePeer", version);
for (const version of BROKER_RELEASES) peerCommand("BrokerPeer", version);
