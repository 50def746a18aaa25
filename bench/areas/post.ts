/** Plain flushed POSTs by wrk, beside a Hono route that only reads the body. */
import { ok } from "node:assert";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import { run, scriptCommand } from "../../scripts/project.ts";
import { freePort } from "../../scripts/serving.ts";
import { connect } from "../../src/client/index.ts";
import { KIB } from "../../src/runtime/units.ts";
import { BODY_SIZES } from "../bodies.ts";
import { recyclePages } from "../recycle-pages.ts";
import type { Contender, Row } from "../row.ts";
import { need, type Server, serve, serveKeelmq } from "../servers.ts";

const CONNECTIONS = 64;
const WARM_UP_ROUNDS = 2;
const SCRIPT = join(import.meta.dirname, "..", "post.lua");

function post(url: string, topic: string, bytes: number): { answered: number; rate: number } {
  const flags = ["--threads=1", `--connections=${CONNECTIONS}`, "--duration=1s", `--script=${SCRIPT}`];
  const report = run(["wrk", ...flags, `${url}/v1/topics/${topic}/messages`, "--", String(bytes)]);
  const answered = Number(/(\d+) requests in/.exec(report)?.[1]);
  ok(answered > 0 && !/Non-2xx|Socket errors/.test(report), report);
  return { answered, rate: Number(/Requests\/sec:\s*([\d.]+)/.exec(report)?.[1]) };
}

/** wrk hangs up on its last requests, so the topic may hold a few more. */
async function readBack(url: string, topic: string, bytes: number, count: number): Promise<void> {
  await using mq = connect(url);
  const expected = Buffer.alloc(bytes, "x");
  for (let offset = 0; offset < count; ) {
    const { messages, nextOffset } = await mq.read(topic, { offset, limit: 1000 });
    ok(messages.length > 0 && messages.every(({ body }) => expected.equals(body)), `Wrong page at ${offset}`);
    offset = nextOffset;
  }
}

async function serveEmptyRoute(): Promise<Server> {
  const port = String(await freePort());
  const command = scriptCommand("bun", join(import.meta.dirname, "..", "bare", "empty-route.ts"), port);
  return serve(command, `http://127.0.0.1:${port}`, "The route is ready");
}

function contender(name: string, peer: boolean, bytes: number): Contender {
  return {
    name,
    role: peer ? "peer" : "subject",
    async start(dir, quick) {
      need("wrk", "your system's wrk package");
      const server = await (peer ? serveEmptyRoute() : serveKeelmq(dir));
      let rounds = 0;
      const round = async (): Promise<number> => {
        const topic = `bench-${rounds++}`;
        if (!quick) recyclePages(dir);
        const { answered, rate } = post(server.url, topic, bytes);
        if (!peer) await readBack(server.url, topic, bytes, answered);
        return rate;
      };
      for (let done = 0; !quick && done < WARM_UP_ROUNDS; done++) await round();
      return { round, [Symbol.asyncDispose]: () => server[Symbol.asyncDispose]() };
    },
  };
}

export const POST_ROWS: readonly Row[] = BODY_SIZES.map(([label, bytes]) => ({
  name: `post/${label}`,
  unit: "req/s",
  better: "higher",
  contenders: [contender("empty Hono route", true, bytes), contender("keelmq", false, bytes)],
  targets: bytes === KIB ? [{ contender: "keelmq", times: 0.7 }] : [],
}));
