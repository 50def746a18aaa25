/** Hosts and ports as people write them, and what to say when they are wrong. */
import * as v from "valibot";
import { quote } from "./errors.ts";
import { filled } from "./settings.ts";

const HOST_AND_PORT = /^(?:([\w.-]+)|\[([^\]]+)\])(?::(\d+))?$/;

export interface HostAndPort {
  /** An IPv6 address has no brackets here. */
  readonly host: string;
  readonly port: number | undefined;
}

/** Splits `name`, `10.0.0.5:2181` or `[fd00::5]:2181`. */
export function hostAndPort(text: string): HostAndPort | undefined {
  const [, name, literal, port] = HOST_AND_PORT.exec(text) ?? [];
  const host = literal !== undefined && shortIpv6(literal) ? literal : name;
  return host === undefined ? undefined : { host, port: port === undefined ? undefined : Number(port) };
}

/** Why nobody could connect to this `HOST[:PORT]`, with the remedy, if it is one of the usual mistakes. */
export function addressMistake(text: string): string | undefined {
  const port = hostAndPort(text)?.port;
  if (port === 0 || (port ?? 0) > 65535) return `the port ${port} is out of range; give one from 1 to 65535`;
  if (shortIpv6(text) || shortIpv6(text.replace(/:\d+$/, "")))
    return "an IPv6 address needs brackets, as in [fd00::5], with any port after them";
  return undefined;
}

/** The same for the host and port of a URL. */
export function urlMistake(url: string): string | undefined {
  return addressMistake(/\/\/([^/?#]*)/.exec(url)?.[1] ?? "");
}

/** An IPv6 address in its shortest form, or undefined if it is none. It may name its interface: `fe80::1%eth0`. */
function shortIpv6(text: string): string | undefined {
  const [, address, zone = ""] = /^([\da-f:.]+)(%[\w.-]+)?$/i.exec(text) ?? [];
  const url = `http://[${address}]`;
  return URL.canParse(url) ? new URL(url).hostname.slice(1, -1) + zone : undefined;
}

/** An address to listen on. IPv6 is taken in any form, and with or without the brackets that a URL needs. */
export const listeningHost: v.GenericSchema<string, string> = v.pipe(
  filled,
  v.transform((text) => shortIpv6(text.replace(/^\[(.*)\]$/, "$1")) ?? text),
  v.check(
    (host) => shortIpv6(host) !== undefined || !/[:/[\]]/.test(host),
    ({ input }) => `it is ${quote(input)}; give a name or an IP address alone, and the port with --port`,
  ),
);

/** Refuses a list of addresses, between commas, with the first mistake that `find` names. */
export function withoutMistake(find: (address: string) => string | undefined): v.GenericValidation<string> {
  const first = (list: string): string | undefined =>
    list
      .split(",")
      .map((each) => find(each.trim()))
      .find(Boolean);
  return v.check(
    (list: string) => first(list) === undefined,
    ({ input }) => first(input) as string,
  );
}
