/** What a broker serves to the other brokers of its cluster: its logs, and the shards that it leads. */

import { type Context, Hono } from "hono";
import * as v from "valibot";
import type { Audit } from "../../access/audit.ts";
import { Keyring } from "../../access/keyring.ts";
import type { Broker } from "../../broker/broker.ts";
import { FRAME_TYPE, frameOf } from "../../client/frame.ts";
import type { Member } from "../../cluster/member.ts";
import { lagsHere } from "../../cluster/overview.ts";
import type { OwnCopy } from "../../cluster/own-copy.ts";
import { TOPICS_OF_ID_PATH } from "../../cluster/peer-broker.ts";
import { noLeader } from "../../cluster/refusals.ts";
import type { Leadership } from "../../cluster/replication/leadership.ts";
import { MOST_FETCH_BYTES, PEER_PATH, shardPath } from "../../cluster/replication/protocol.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { addressOf } from "../../transport/listen.ts";
import { guardedApp } from "../app.ts";
import { bearerToken } from "../guard/presented.ts";
import { problemResponse, unexpected } from "../problem.ts";
import { digits } from "../schemas.ts";
import { validate } from "../validate.ts";

const GREETING = v.object({ broker: digits, epoch: digits });
const integer = v.pipe(v.string(), v.transform(Number), v.integer());
const LOG_READ = v.object({ offset: digits });
const FILE_READ = v.object({ ...LOG_READ.entries, name: v.string() });
const ARCHIVE_READ = v.object({ ...GREETING.entries, ...FILE_READ.entries });
const FETCH = v.object({
  ...GREETING.entries,
  term: v.string(),
  revision: digits,
  offset: digits,
  mostBytes: v.pipe(digits, v.maxValue(MOST_FETCH_BYTES)),
  dispatched: integer,
  // An older follower knows of no archive.
  ...v.entriesFromList(["archiveSeen", "archiveHeld", "archiveTidied"], v.optional(integer, "-1")),
  damaged: digits,
});

export function peerApp(member: Member, audit: Audit): Hono {
  const keyring = new Keyring(member.membership.identity.secret, undefined);
  const apps = new WeakMap<Broker, Hono>();
  const leadershipOf = (id: string): Leadership => {
    const leadership = member.shards.get(Number(id))?.leadership;
    if (leadership) return leadership;
    throw notLed(Number(id));
  };
  const copyOf = (id: string): OwnCopy => {
    const copy = member.shards.get(Number(id))?.copy;
    if (copy) return copy;
    throw notLed(Number(id));
  };
  const app = new Hono().basePath(PEER_PATH);
  app.onError(answerError);
  app.use((context, next) => {
    if (keyring.find(bearerToken(context.req.raw) ?? "")) return next();
    const refusal = new BrokerError("unauthorized", {
      problem: `${PEER_PATH} is for the brokers of this cluster, and the request lacks their secret`,
      remedy: "use the routes under /v1",
    });
    audit.refused({ address: addressOf(context.req.raw, context.env) }, "a request", refusal.message);
    throw refusal;
  });
  app.get("/lag", () => Response.json(lagsHere(member)));
  app.get("/load", async () => Response.json(await member.loads.here()));
  app.get("/shards/:id/position", ({ req }) => Response.json(copyOf(req.param("id")).position()));
  app.get("/shards/:id/log-copy", async ({ req }) => {
    const { offset } = validate(LOG_READ, req.query(), "query parameter");
    const { bytes, ...head } = await copyOf(req.param("id")).readLog(offset);
    return new Response(frameOf(bytes, head), { headers: { "content-type": FRAME_TYPE } });
  });
  app.get("/shards/:id/offer", async ({ req }) =>
    Response.json(
      await leadershipOf(req.param("id")).offer(validate(GREETING, req.query(), "query parameter")),
    ),
  );
  app.get("/shards/:id/log", async ({ req }) => {
    const request = validate(FETCH, req.query(), "query parameter");
    const { bytes, ...head } = await leadershipOf(req.param("id")).fetch(request);
    return new Response(frameOf(bytes, head), { headers: { "content-type": FRAME_TYPE } });
  });
  app.get("/shards/:id/archive", async ({ req }) => {
    const bytes = await leadershipOf(req.param("id")).readArchive(
      validate(ARCHIVE_READ, req.query(), "query parameter"),
    );
    return new Response(frameOf(bytes, {}), { headers: { "content-type": FRAME_TYPE } });
  });
  app.get("/shards/:id/archive-copy", async ({ req }) => {
    const { name, offset } = validate(FILE_READ, req.query(), "query parameter");
    const bytes = await copyOf(req.param("id")).readArchive(name, offset);
    return new Response(frameOf(bytes, {}), { headers: { "content-type": FRAME_TYPE } });
  });
  // The broker that passed the request on has checked its caller. It is never passed on again.
  app.all("/shards/:id/*", async ({ req, env }) => {
    const id = Number(req.param("id"));
    const shard = member.shards.get(id);
    const broker = shard?.broker;
    if (!broker) throw shard?.isLeader ? shard.refusal : notLed(id);
    if (!apps.has(broker)) apps.set(broker, shardApp(id, broker));
    const response = await (apps.get(broker) as Hono).fetch(req.raw, env);
    if (response.status === 500) {
      const { code, detail } = (await response.clone().json()) as { code: string; detail: string };
      if (code === "store_damaged") shard.noteTrouble(new BrokerError(code, { problem: detail }));
    }
    return response;
  });
  return app;
}

function shardApp(shard: number, broker: Broker): Hono {
  return new Hono()
    .onError(answerError)
    .get(shardPath(shard) + TOPICS_OF_ID_PATH, ({ req }, next) => {
      const id = req.query("withId");
      return id === undefined ? next() : broker.withId(id, async (topics) => Response.json(topics));
    })
    .route(shardPath(shard), guardedApp(broker, {}));
}

function answerError(error: unknown, { req }: Context): Response {
  return problemResponse(error instanceof BrokerError ? error : unexpected(req.method, PEER_PATH, error));
}

function notLed(shard: number): BrokerError {
  return noLeader(shard, "the broker that was asked does not lead it");
}
