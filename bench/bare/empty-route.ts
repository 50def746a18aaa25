/** The ceiling of a POST: a Hono route that reads the body and does nothing with it. Takes a port. */
import process from "node:process";
import { Hono } from "hono";

const app = new Hono().post("/v1/topics/:topic/messages", async (c) => {
  await c.req.arrayBuffer();
  return c.body(null, 201);
});
Bun.serve({ hostname: "127.0.0.1", port: Number(process.argv[2]), fetch: app.fetch, development: false });
console.log("The route is ready");
