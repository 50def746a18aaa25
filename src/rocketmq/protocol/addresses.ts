import { isIPv4, isIPv6, type Socket } from "node:net";
import type { Host } from "../adapter/records.ts";
import { ADDRESS } from "./settings.ts";

const NAME_SERVER_PORT = 9876;
/** RocketMQ's VIP channel is this far below the broker's port. */
export const VIP_DISTANCE = 2;
const LOOPBACK = Uint8Array.of(127, 0, 0, 1);

/** This process, as one client reaches it. */
export interface OwnAddress {
  /** For routes. */
  readonly text: string;
  /** For records. Always IPv4, the only form of a message id that Go reads. */
  readonly host: Host;
  /** How its offset message ids start. */
  readonly idPrefix: string;
}

/** Every port acts as name server and as broker. Routes name the one that looks most like a RocketMQ broker's. */
export function brokerPortOf(ports: readonly number[], advertised: string | undefined): number {
  const named = Number(ADDRESS.exec(advertised ?? "")?.[2]);
  if (ports.includes(named)) return named;
  const plain = ports.filter((port) => !ports.includes(port + VIP_DISTANCE));
  return plain.findLast((port) => port !== NAME_SERVER_PORT) ?? NAME_SERVER_PORT;
}

export function ownAddressOf(socket: Socket, brokerPort: number, advertised: string | undefined): OwnAddress {
  const reached = unmapped(socket.localAddress ?? "");
  const [, name = bracketed(reached), portText] = ADDRESS.exec(advertised ?? "") ?? [];
  const port = Number(portText ?? brokerPort);
  const host = hostOf([name, reached].find(isIPv4), port);
  const idPrefix = Buffer.from(host.address).toString("hex") + port.toString(16).padStart(8, "0");
  return { text: `${name}:${port}`, host, idPrefix: idPrefix.toUpperCase() };
}

export function bracketed(host: string): string {
  return host.includes(":") ? `[${host}]` : host;
}

export function hostOf(text = "", port = 0): Host {
  const plain = unmapped(text).replace(/%.*/, "");
  if (isIPv4(plain)) return { address: Uint8Array.from(plain.split("."), Number), port };
  if (!isIPv6(plain)) return { address: LOOPBACK, port };
  // A URL spells an address in hex groups alone.
  const [head = [], tail = []] = new URL(`http://[${plain}]`).hostname
    .slice(1, -1)
    .split("::")
    .map((part) => part.split(":").filter(Boolean));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
  return { address: Buffer.from(groups.map((group) => group.padStart(4, "0")).join(""), "hex"), port };
}

/** A dual-stack socket shows an IPv4 peer under this prefix. */
function unmapped(address: string): string {
  return address.replace(/^::ffff:(?=\d+\.)/i, "");
}
