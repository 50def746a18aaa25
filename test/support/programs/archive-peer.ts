/** Reads the topic `t` of a store, archives more of it, and prints the texts of both. */
import process from "node:process";
import { texts } from "../../broker/retention/support.ts";
import { archiveSome } from "../../store/archive/support.ts";
import { ManualClock } from "../manual-clock.ts";
import { NOON } from "../rig.ts";
import { openBroker } from "../store.ts";

const clock = new ManualClock(NOON + 100);
await using mq = await openBroker(process.argv[2], { cleanPause: 0 }, { clock });
const read = await texts(mq);
const added = await archiveSome({ mq, skip: (ms) => clock.skip(ms) }, 50, read.length);
console.log(JSON.stringify({ read, added }));
