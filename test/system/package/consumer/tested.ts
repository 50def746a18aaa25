import { type Keelmq, open, RetryAfter } from "keelmq";
import { type TestBroker, testBroker } from "keelmq/testing";

const mq: TestBroker = await testBroker({ now: "2030-05-01", retention: "7d" });
const asTheAppSeesIt: Keelmq = mq;
const days: number[] = [];
asTheAppSeesIt.consume("reminders", "mailer", ({ attempt }) => {
  days.push(new Date(mq.clock.now()).getUTCDate());
  if (attempt === 1) throw new RetryAfter("1d");
});
await mq.send("reminders", "hello", { delay: "2d" });
await mq.clock.advance("3d");
await mq.idle("reminders", "mailer");

const real = await open(":memory:");
console.log(JSON.stringify({ days, isSameCopy: real.constructor === mq.constructor }));
await Promise.all([mq.close(), real.close()]);
