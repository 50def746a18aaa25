// edge-runtime.js runs this, bundled.
import { connect } from "keelmq/client";

globalThis.handle = async (url, topic) => {
  const mq = connect(url);
  await mq.send(topic, { total: 42 });
  await mq.sendBatch(topic, [{ body: new Uint8Array([0, 255]) }]);
  const [order, bytes] = (await mq.read(topic)).messages;
  await mq.send(`${topic}-jobs`, "late", { delay: 1 });
  const job = await new Promise((resolve) => mq.consume(`${topic}-jobs`, "workers", resolve));
  await mq.close();
  return `${order.json().total} ${bytes.body} ${job.text()}`;
};
