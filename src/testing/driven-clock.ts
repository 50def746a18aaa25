import { invalid } from "../api/arguments.ts";
import type { Services } from "../broker/services.ts";
import { Mutex } from "../runtime/mutex.ts";
import { type Duration, parseDuration, parseTime, type Time } from "../runtime/units.ts";
import { type Activity, STILL_BUSY } from "./activity.ts";
import { nextDueAt } from "./due-times.ts";
import type { JumpingClock } from "./jumping-clock.ts";
import type { TestWorkers } from "./test-workers.ts";
import type { TestClock } from "./types.ts";

export interface TestParts {
  readonly services: Services;
  readonly clock: JumpingClock;
  readonly activity: Activity;
  readonly workers: TestWorkers;
}

/** `mq.clock`. It jumps from one due time to the next, and lets all work end at each. */
export function drivenClock({ services, clock, activity, workers }: TestParts): TestClock {
  const moves = new Mutex();
  const rest = (): Promise<void> =>
    activity.rest("advance()", () => (workers.hasRecentRun ? STILL_BUSY : undefined));

  async function finishWork(): Promise<void> {
    await rest();
    if (workers.runs.size > 0 && workers.renew()) await rest();
  }

  async function moveTo(targetMs: number): Promise<void> {
    await finishWork();
    while (clock.now() < targetMs) {
      const dueAt = Math.min(await nextDueAt(services, targetMs), clock.nextStopAt);
      // What the jump passes, such as the end of a wait or of a retention, comes before what is due where it lands.
      if (dueAt - 1 > clock.now()) {
        clock.jumpTo(dueAt - 1);
        await rest();
      }
      clock.jumpTo(Math.min(await nextDueAt(services, dueAt), clock.nextStopAt));
      // By itself, the task lets timers that are a few milliseconds apart share a run.
      if (services.state.timers.count > 0) await services.timers.catchUp();
      await finishWork();
    }
  }

  return {
    now: () => clock.now(),
    advance: (duration: Duration) =>
      moves.run(() =>
        moveTo(parseTime(new Date(clock.now() + parseDuration(duration, "The duration")), "The time")),
      ),
    advanceTo: (time: Time) =>
      moves.run(() => {
        const targetMs = parseTime(time, "The time");
        if (targetMs >= clock.now()) return moveTo(targetMs);
        const [target, now] = [targetMs, clock.now()].map((each) => new Date(each).toISOString());
        throw invalid(`The clock cannot go back to ${target} from ${now}`, "give testBroker an earlier now");
      }),
  };
}
