import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { PROXY_VARIABLES } from "../../src/client/proxies.ts";

/** No runtime takes this for a loopback address, yet a connection to it stays on this machine. */
export const ELSEWHERE = "0.0.0.0";
const THIS_MACHINE = ["127.0.0.1", "localhost", ELSEWHERE];

/** Blanks what the test's own environment may say of proxies, and keeps Deno from calling its makers through one. */
export const NO_PROXIES = {
  ...Object.fromEntries([...PROXY_VARIABLES, "no_proxy", "NO_PROXY"].map((name) => [name, undefined])),
  DENO_NO_UPDATE_CHECK: "1",
};

/** A self-signed certificate, which is its own authority. */
export function makeCertificate(dir, name, addresses = ["127.0.0.1", ELSEWHERE]) {
  const [tlsCert, tlsKey] = [join(dir, `${name}.crt`), join(dir, `${name}.key`)];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=keelmq";
  const names = addresses.map((address) => `IP:${address}`);
  const extensions = `-addext subjectAltName=${names} -addext basicConstraints=CA:FALSE`;
  const args = [...`${request} ${extensions}`.split(" "), "-out", tlsCert, "-keyout", tlsKey];
  execFileSync("openssl", args, { stdio: "pipe" });
  return { tlsCert, tlsKey };
}

/** An HTTP proxy that notes what it is asked for. It serves only calls to this machine. */
export async function startProxy() {
  const asked = [];
  const sockets = new Set();
  const server = createServer((incoming, response) => {
    const { method, url, headers } = incoming;
    asked.push({ method, url, login: headers["proxy-authorization"] });
    const { hostname, port, pathname, search } = new URL(url);
    if (!THIS_MACHINE.includes(hostname)) return response.destroy();
    const target = { host: "127.0.0.1", port, path: pathname + search, method, headers, agent: false };
    const onward = request(target, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    incoming.pipe(onward).on("error", () => response.destroy());
  });
  server.on("connect", ({ method, url, headers }, near) => {
    asked.push({ method, url, login: headers["proxy-authorization"] });
    const [hostname, port] = url.split(":");
    if (!THIS_MACHINE.includes(hostname)) return near.destroy();
    const far = connect(Number(port), "127.0.0.1", () => {
      near.write("HTTP/1.1 200 OK\r\n\r\n");
      near.pipe(far).pipe(near);
    });
    sockets.add(far);
    for (const socket of [near, far]) socket.on("error", () => {});
  });
  server.on("connection", (socket) => sockets.add(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  return {
    url,
    asked,
    /** Names this proxy in every way that a runtime reads. */
    env: {
      ...NO_PROXIES,
      ...Object.fromEntries(PROXY_VARIABLES.map((name) => [name, url])),
      NODE_USE_ENV_PROXY: "1",
    },
    [Symbol.dispose]() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
