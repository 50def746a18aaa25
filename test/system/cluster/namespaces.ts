/** Hosts that are network namespaces on one bridge, with no route out. */
import { execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import process from "node:process";
import { text } from "node:stream/consumers";
import { tool } from "../../../scripts/project.ts";
import { NO_PROXIES } from "../../support/network.ts";

/** In a sandbox this is a tmpfs of its own. `ip netns` keeps its names there. */
export const SANDBOX_DIR = "/run";
/** Its one route leads to a neighbour that does not exist, so packets vanish and their sender is not told. */
const LOSSY_TABLE = 9;
const NOBODY = "02:00:00:00:00:00";

/**
 * Runs a script with a network, mounts and process ids of its own, and gives what it printed. However the script
 * ends, the kernel then removes its processes, namespaces and files.
 */
export async function runInSandbox(script, args, env = {}) {
  const asRoot = process.getuid() === 0 ? [] : ["--user", "--map-root-user"];
  const apart = ["--net", "--mount", "--pid", "--mount-proc", "--kill-child"];
  const mount = ["sh", "-c", `mount -t tmpfs tmpfs ${SANDBOX_DIR} && exec "$@"`, "sh"];
  const PATH = `${process.env.PATH}:/usr/sbin`;
  const child = spawn("unshare", [...asRoot, ...apart, ...mount, tool("bun"), script, ...args], {
    env: { ...process.env, ...NO_PROXIES, ...env, PATH, TMPDIR: SANDBOX_DIR },
    stdio: ["pipe", "pipe", "inherit"],
  });
  const [output, [code, signal]] = await Promise.all([text(child.stdout), once(child, "exit")]);
  if (code !== 0) throw new Error(`${script} ended with ${signal ?? `status ${code}`} in its sandbox`);
  return output;
}

/** For the script in a sandbox. Its input closes when its caller dies, even by SIGKILL. */
export function endWithCaller() {
  process.stdin.on("end", () => process.exit(1)).resume();
}

function ip(host, ...commands) {
  execFileSync("ip", [...(host ? ["-netns", host.name] : []), "-batch", "-"], { input: commands.join("\n") });
}

/** The process that makes it is on the bridge too, and no partition keeps it from a host. */
export class Network {
  #name;
  #subnet;
  #count = 1;

  constructor() {
    if (process.pid !== 1) throw new Error("A network would change this machine's own; use runInSandbox");
    const id = randomBytes(2);
    this.#name = `mq${id.toString("hex")}`;
    this.#subnet = `10.${id[0]}.${id[1]}`;
    ip(
      undefined,
      "link set lo up",
      `link add name ${this.#name} up type bridge`,
      `address add ${this.#subnet}.1/24 dev ${this.#name}`,
    );
  }

  /** `launcher` goes before a command that is to run on the host. */
  addHost() {
    const number = ++this.#count;
    const [name, address, gateway] = [
      `${this.#name}-${number}`,
      `${this.#subnet}.${number}`,
      `${this.#subnet}.254`,
    ];
    const host = { name, address, launcher: ["ip", "netns", "exec", name] };
    ip(
      undefined,
      `netns add ${name}`,
      `link add name ${name} master ${this.#name} up type veth peer name eth0 netns ${name}`,
    );
    ip(
      host,
      "link set lo up",
      "link set eth0 up",
      `address add ${address}/24 dev eth0`,
      `neighbour add ${gateway} lladdr ${NOBODY} dev eth0 nud permanent`,
      `route add default via ${gateway} table ${LOSSY_TABLE}`,
    );
    return host;
  }

  /**
   * Loses the packets that go from some hosts to others, and gives the function that ends this. With `port`, only
   * those of connections to that port are lost, so the others can still call back and be answered.
   */
  drop(senders, receivers, port = undefined) {
    const only = port === undefined ? "" : `ipproto tcp dport ${port}`;
    const change = (verb) => {
      const rules = receivers.map(
        ({ address }) => `rule ${verb} to ${address} ${only} lookup ${LOSSY_TABLE}`,
      );
      for (const sender of senders) ip(sender, ...rules);
    };
    change("add");
    return () => change("delete");
  }

  partition(some, others) {
    const ends = [this.drop(some, others), this.drop(others, some)];
    return () => ends.map((end) => end());
  }

  /** As if it had no power: nobody is even refused. */
  unplug(host) {
    ip(undefined, `link set ${host.name} nomaster`);
    return () => ip(undefined, `link set ${host.name} master ${this.#name}`);
  }
}
