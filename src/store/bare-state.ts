/** State machines for a program that opens the store with no broker over it. */
import { BrokerError } from "../runtime/errors.ts";
import type { StateMachine } from "./recovery/replay.ts";

/** For a program that keeps no state. Any state that a broker left is passed on unchanged to the next snapshot. */
export function opaqueState(): StateMachine {
  let kept: unknown;
  return {
    restore: (state) => {
      kept = state;
    },
    apply: () => {
      throw new BrokerError("unsupported_format", {
        problem: "A broker left this store without closing it",
        remedy: "open and close it with open() first",
      });
    },
    snapshot: () => kept,
  };
}

/** A snapshot is written bit by bit, as plain data. A program's state may change meanwhile, so it is cloned first. */
export function copyingSnapshots(machine: StateMachine): StateMachine {
  return {
    restore: (...args) => machine.restore(...args),
    apply: (record, topic) => machine.apply(record, topic),
    caughtUp: () => machine.caughtUp?.(),
    snapshot: () => JSON.parse(JSON.stringify({ state: machine.snapshot() })).state,
  };
}
