/** Which servers are reached through the proxy that the environment names. */

type Environment = Readonly<Record<string, string | undefined>>;

export const PROXY_VARIABLES: readonly string[] = ["http_proxy", "https_proxy", "all_proxy"].flatMap(
  (name) => [name, name.toUpperCase()],
);

/** As `URL` spells them, so `127.1` and `[::ffff:127.0.0.1]` are covered. */
const LOOPBACK_HOST = /^((.+\.)?localhost\.?|127(\.\d+){3}|\[::1\]|\[::ffff:7f[\da-f]{2}:[\da-f]+\])$/;
const HOST_AND_PORT = /^(\[.*\]|[^:]*):(\d+)$/;

export function isLoopback(server: URL): boolean {
  return LOOPBACK_HOST.test(server.hostname);
}

/**
 * The proxy that Bun's `fetch` would take, by the rules in Bun's manual. An agent of `node:http` can read the
 * environment too, but by other rules: it knows no `ALL_PROXY`, and no address blocks in `NO_PROXY`.
 */
export function proxyFor(server: URL, environment: Environment): string | undefined {
  const read = (name: string): string | undefined =>
    [environment[name], environment[name.toUpperCase()]].find((value) => value && !/^(""|'')$/.test(value));
  const forAll = withScheme(read("all_proxy"));
  const proxy =
    withScheme(read(`${server.protocol.slice(0, -1)}_proxy`)) ??
    (forAll && /^https?:/i.test(forAll) ? forAll : undefined);
  if (proxy === undefined) return undefined;
  const exceptions =
    read("no_proxy")
      ?.toLowerCase()
      .match(/[^\s,]+/g) ?? [];
  return exceptions.some((exception) => covers(exception, server)) ? undefined : proxy;
}

function withScheme(proxy: string | undefined): string | undefined {
  return proxy === undefined || proxy.includes("://") ? proxy : `http://${proxy}`;
}

function covers(exception: string, server: URL): boolean {
  if (exception === "*") return true;
  const [, hosts = exception, port] = HOST_AND_PORT.exec(exception) ?? [];
  const serverPort = server.port || (server.protocol === "https:" ? "443" : "80");
  if (port !== undefined && port !== serverPort) return false;
  const host = withoutBrackets(server.hostname);
  const { BlockList, isIP } = process.getBuiltinModule("node:net");
  const version = isIP(host);
  if (version === 0) return `.${host}`.endsWith(`.${hosts.replace(/^\*?\./, "")}`);

  const [family, addressBits] = version === 4 ? (["ipv4", 32] as const) : (["ipv6", 128] as const);
  const [first = "", prefixBits = String(addressBits)] = withoutBrackets(hosts).split("/");
  if (isIP(first) !== version || !/^\d+$/.test(prefixBits) || Number(prefixBits) > addressBits) return false;
  const block = new BlockList();
  block.addSubnet(first, Number(prefixBits), family);
  return block.check(host, family);
}

export function withoutBrackets(host: string): string {
  return host.replace(/[[\]]/g, "");
}
