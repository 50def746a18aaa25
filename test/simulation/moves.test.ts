import assert from "node:assert/strict";
import { test } from "node:test";
import { OrderedKey } from "../../src/broker/groups/ordered-keys.ts";
import { Sender } from "../../src/broker/sending/sender.ts";
import { PATIENT } from "../support/server.ts";
import { MoveWorkload } from "./move-workload.ts";
import { assertFinds, replaced } from "./sabotage.ts";
import { MODES } from "./scenario.ts";
import { cutAtEveryStep, Tally, WORKLOADS } from "./simulation.ts";

const OPTIONS = { workloads: WORKLOADS.moves };

for (const [seed, mode] of MODES.entries()) {
  test(
    `a power cut at any step of a move leaves one copy: ${mode.flush}, ${mode.writeMode}`,
    PATIENT,
    async () => {
      const script = {
        async prepare(workload, life) {
          while (!workload.round) await workload.act(life);
          for (let sends = 0; sends < 2; sends++) await workload.send(life, workload.round);
          await life.broker.store.flush();
        },
        async run(workload, life) {
          for (let receives = 0; receives < 4; receives++)
            await workload.receive(life, workload.round, 10, 0);
          await life.broker.store.flush();
        },
        resume: (workload, life) => workload.audit(life, workload.round),
      };
      const tally = new Tally();
      const settings = { segmentSize: "4KiB", warm: false, cleanInterval: "1h" };
      const steps = await cutAtEveryStep(
        seed,
        { hazards: [], workloads: [MoveWorkload], settings, tally },
        script,
      );
      assert.ok(steps > 2 && tally.moves > steps, `${tally.moves} moves in ${steps} steps`);
    },
  );
}

function withCopies(send) {
  return replaced(
    Sender.prototype,
    "sendMany",
    (sendMany) =>
      function (topic, messages, ...rest) {
        const sendOn = (changed) => sendMany.call(this, topic, changed, ...rest);
        return topic.endsWith("-dead") ? send(messages, sendOn) : sendOn(messages);
      },
  );
}

test(
  "when a dead letter leaves before its copy is stored, the model of moves finds it",
  PATIENT,
  async () => {
    using _ = withCopies(async (messages, sendOn) => {
      setImmediate(() => setImmediate(() => sendOn(messages).catch(() => {})));
      return messages.map(() => ({}));
    });
    await assertFinds(/Lost job|passed job/, OPTIONS);
  },
);

test("when a copy has no idempotency key, the model of moves finds the second", PATIENT, async () => {
  using _ = withCopies((messages, sendOn) => sendOn(messages.map(({ idempotencyKey, ...copy }) => copy)));
  await assertFinds(/moved twice/, OPTIONS);
});

test("when a lapsed batch is split among receivers, the model of moves finds it", PATIENT, async () => {
  using _ = replaced(
    OrderedKey.prototype,
    "dueInBatch",
    () =>
      function* () {
        yield* [...this.messages].filter((message) => this.due?.has(message));
      },
  );
  await assertFinds(/passed job/, OPTIONS);
});
