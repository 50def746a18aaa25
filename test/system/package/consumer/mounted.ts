import { Hono } from "hono";
import { open } from "keelmq";
import { createApp } from "keelmq/http";

const mq = await open("./mounted");
const app = new Hono().route("/mq", createApp(mq));
const { status } = await app.request("/mq/v1/topics/orders/messages", { method: "POST", body: "hello" });
await mq.close();
console.log(String(status));
