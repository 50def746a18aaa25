import { once } from "node:events";
import { connect, createServer } from "node:net";

/**
 * A TCP proxy on loopback that can act as a broken network: bytes stop, and nobody is told. A follower names
 * itself in each request, so a link to a broker can also be cut for some callers alone.
 */
export async function startLink(targetPort) {
  const pairs = new Set();
  let isCut = () => false;
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port: targetPort(), host: "127.0.0.1", noDelay: true });
    const pair = { caller: undefined, held: [], near, far };
    const step = (action) => (isCut(pair.caller) ? pair.held.push(action) : action());
    pairs.add(pair);
    near.on("data", (bytes) => {
      pair.caller = Number(/[?&]broker=(\d+)/.exec(bytes.toString("latin1", 0, 200))?.[1] ?? pair.caller);
      step(() => far.write(bytes));
    });
    far.on("data", (bytes) => {
      if (link.dropsAnswer?.()) near.destroy();
      else step(() => near.write(bytes));
    });
    for (const [one, other] of [
      [near, far],
      [far, near],
    ]) {
      one.on("error", () => {});
      one.on("close", () => step(() => other.end(() => other.destroy()) && pairs.delete(pair)));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const link = {
    port: server.address().port,
    /** Asked for each piece of an answer. If true, the connection breaks after the request has had its effect. */
    dropsAnswer: undefined,
    cut(callers = undefined) {
      isCut = (caller) => callers === undefined || callers.includes(caller);
    },
    /** What was held up arrives now, late. */
    heal() {
      isCut = () => false;
      for (const pair of pairs) for (const action of pair.held.splice(0)) action();
    },
    [Symbol.dispose]() {
      server.close();
      for (const { near, far } of pairs) for (const socket of [near, far]) socket.destroy();
    },
  };
  return link;
}
