/** Makes prompt and waiting calls at each URL that it is given, and prints what came back. It must end by itself. */
import { connect } from "../../../src/client/index.ts";

for (const url of process.argv.slice(2)) {
  const mq = connect(url);
  const topic = `t${Math.random().toString(36).slice(2)}`;
  await mq.putGroup(topic, "g");
  await mq.send(topic, "é".repeat(100_000));
  const page = await mq.read(topic, { offset: 0, wait: "20s" });
  const { messages } = await mq.receive(topic, "g", { wait: "20s" });
  const refusal = await mq.read("missing", { wait: "20s" }).catch((error) => error.code);
  console.log(page.messages[0].text().length, messages[0].text().length, refusal);
}
