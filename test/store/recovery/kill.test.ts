import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../../support/server.ts";
import { MODES, THIS_RUNTIME } from "../../support/store.ts";
import { killUnderLoad } from "./kill-run.ts";

for (const [seed, mode] of MODES.entries()) {
  test(
    `${mode.flush}, ${mode.writeMode}: kill -9 under load leaves whole batches in order`,
    PATIENT,
    async () => {
      const tally = { acknowledged: 0, lost: 0 };
      await killUnderLoad({ runtime: THIS_RUNTIME, ...mode, kills: 2, seed }, tally);
      assert.ok(tally.acknowledged > 0);
    },
  );
}
