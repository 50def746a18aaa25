import process from "node:process";
import { connect } from "keelmq/client";

const mq = await connect(process.argv[2]);
await mq.send("orders", { total: 42 });
await mq.sendBatch("orders", [{ body: new Uint8Array([0, 255]) }]);
const [order, bytes] = (await mq.read("orders")).messages;
const refusal = await mq.send("no spaces", "x").catch((error) => error.code);
await mq.close();
console.log(JSON.stringify([order.json(), [...bytes.body], refusal]));
