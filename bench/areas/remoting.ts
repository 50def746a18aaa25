/** RocketMQ's Java client, against RocketMQ and against keelmq. */
import { KIB } from "../../src/runtime/units.ts";
import { ROCKETMQ, STAND_IN } from "../peers.ts";
import type { Row } from "../row.ts";
import { singleSends } from "../workloads.ts";
import { type Plan, rateOf, reading, side } from "./network.ts";

const SIDES = [side(ROCKETMQ, true), side(STAND_IN, true)];

function row(name: string, plan: Plan, times: number): Row {
  return {
    name: `remoting/${name}/1KiB`,
    unit: "msg/s",
    better: plan.better,
    contenders: SIDES.map((enter) => enter(plan)),
    targets: [{ contender: "keelmq", times }],
  };
}

export const REMOTING_ROWS: readonly Row[] = [
  row("send", rateOf(singleSends(KIB)), 2),
  row("consume", reading(KIB), 1),
];
