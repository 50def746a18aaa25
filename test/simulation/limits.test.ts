import { test } from "node:test";
import { Group } from "../../src/broker/groups/group.ts";
import { Planner } from "../../src/broker/groups/planner.ts";
import { RateWindow } from "../../src/broker/groups/rate-window.ts";
import { Journal } from "../../src/broker/journal.ts";
import { PATIENT } from "../support/server.ts";
import { LimitWorkload } from "./limit-workload.ts";
import { assertFinds, replaced } from "./sabotage.ts";
import { ScheduleWorkload } from "./schedule-workload.ts";
import { WORKLOADS } from "./simulation.ts";

function without(limits) {
  return (group) => {
    const { settings } = group;
    group.settings = { ...settings, ...limits };
    group.settings = settings;
  };
}

const FORGOTTEN = {
  "a group's rate": [/The rate was exceeded/, without({ rate: undefined })],
  "the keys' rates": [/The keyRate was exceeded/, without({ keyRate: undefined })],
  "which jobs were removed": [/A wrong state.*wasRemoved/, ({ removals }) => removals.positions.clear()],
};

for (const [name, [finding, sabotage]] of Object.entries(FORGOTTEN)) {
  test(`when a start forgets ${name}, the model of limits finds it`, PATIENT, async () => {
    class Sabotaged extends LimitWorkload {
      check(life) {
        for (const group of life.broker.services.state.groups) sabotage(group);
        return super.check(life);
      }
    }
    await assertFinds(finding, { workloads: [Sabotaged] });
  });
}

test("when a group leases one too many, the model of limits finds it", PATIENT, async () => {
  const room = Object.getOwnPropertyDescriptor(Group.prototype, "room");
  using restore = new DisposableStack();
  restore.defer(() => Object.defineProperty(Group.prototype, "room", room));
  Object.defineProperty(Group.prototype, "room", {
    get() {
      return room.get.call(this) + Number(!this.settings.rate);
    },
  });
  await assertFinds(/The maxLeased was exceeded/, { workloads: WORKLOADS.limits });
});

test(
  "when a rate's window does not slide, the model of limits finds the job that is withheld",
  PATIENT,
  async () => {
    using _ = replaced(RateWindow.prototype, "slide", () => () => {});
    await assertFinds(/withheld/, { workloads: WORKLOADS.limits });
  },
);

test("when a plan puts its highest priority last, the model of limits finds it", PATIENT, async () => {
  using _ = replaced(
    Planner.prototype,
    "plan",
    (plan) =>
      async function (...given) {
        const made = await plan.apply(this, given);
        made.chosen.sort((a, b) => (a.message ?? a).priority - (b.message ?? b).priority);
        return made;
      },
  );
  await assertFinds(/A lower priority went first/, { workloads: WORKLOADS.limits });
});

test(
  "when a result is written after its acknowledgement, the model of limits finds it",
  PATIENT,
  async () => {
    class Sabotaged extends LimitWorkload {
      check(life) {
        const { journal, settler, jobs } = life.broker.services;
        let written = Promise.resolve();
        replaced(journal, "append", (append) => (entries) => {
          const isChosen = entries.length > 1 && entries.at(-1).event?.ack;
          append.call(journal, isChosen ? entries.slice(-1) : entries);
          if (isChosen)
            written = journal
              .write(() => {})
              .then(() => journal.write(() => append.call(journal, entries.slice(0, -1))))
              .catch(() => {});
        });
        // No answer comes between the two, so only a stop can part them.
        replaced(
          settler,
          "settle",
          (settle) =>
            (...given) =>
              settle.apply(settler, given).finally(() => written),
        );
        replaced(jobs, "detailed", (detailed) => async (...given) => {
          await written;
          return detailed.apply(jobs, given);
        });
        return super.check(life);
      }
    }
    await assertFinds(/A wrong result/, { workloads: [Sabotaged] });
  },
);

test("when a firing is written apart from its event, the model of schedules finds it", PATIENT, async () => {
  using _ = replaced(
    Journal.prototype,
    "append",
    (append) =>
      function (entries) {
        const isChosen = entries.at(-1)?.event?.type === "schedule-fired";
        for (const part of isChosen ? [entries.slice(-1), entries.slice(0, -1)] : [entries])
          append.call(this, part);
      },
  );
  await assertFinds(/A schedule lost the firing/, { workloads: WORKLOADS.schedules });
});

test("when a start forgets to skip missed times, the model of schedules finds it", PATIENT, async () => {
  class Sabotaged extends ScheduleWorkload {
    check(life) {
      for (const { timing } of life.broker.services.state.schedules) timing.missed = "once";
      return super.check(life);
    }
  }
  await assertFinds(/for the missed time/, { workloads: [Sabotaged] });
});
