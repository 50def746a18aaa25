import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { ManualClock } from "./manual-clock.ts";
import { scratchDir, until } from "./server.ts";
import { interceptedDisk, openBroker } from "./store.ts";

export const HOUR = 3_600_000;
export const GIB = 2 ** 30;
export const MIB = 2 ** 20;
export const BODY = "x".repeat(1000);
/** Local, as `deleteWhen` is. */
export const NOON = new Date(2030, 0, 10, 12).getTime();

/** A broker with small segments, on a clock and a volume that the test sets. */
export async function rig(settings = {}, { around = (_call, _path, proceed) => proceed(), ...others } = {}) {
  const dir = scratchDir();
  const clock = new ManualClock(NOON);
  const volume = { freeBytes: 500 * GIB, totalBytes: 1000 * GIB };
  const disk = interceptedDisk((call, path, proceed) =>
    call === "disk.space" ? Promise.resolve({ ...volume }) : around(call, path, proceed),
  );
  const base = { segmentSize: "16KiB", retention: "1h", cleanPause: 0, ...settings };
  const start = (changes) => openBroker(dir.path, { ...base, ...changes }, { clock, disk, ...others });
  const self = {
    path: dir.path,
    clock,
    volume,
    mq: await start({}),
    get segments() {
      return self.mq.store.log.files.files;
    },
    task: (name) => self.mq.store.tasks.find((task) => task.name === name),
    skip: (ms) => clock.skip(ms),
    fill: (count, topic = "t") =>
      Promise.all(Array.from({ length: count }, (_, n) => self.mq.send(topic, BODY, { keys: [`k${n}`] }))),
    range: async (topic = "t") => {
      const [{ minOffset, maxOffset }] = (await self.mq.topic(topic)).queues;
      return [minOffset, maxOffset];
    },
    /** Lets time pass until a task has run once more. */
    async runOf(name) {
      const { runs } = self.task(name);
      while (self.task(name).runs === runs && !self.task(name).running) await clock.advance(1000);
      await until(() => self.task(name).runs > runs);
    },
    async restart(changes = {}, whileDown = () => {}) {
      await self.mq.close();
      whileDown();
      self.mq = await start(changes);
    },
    async [Symbol.asyncDispose]() {
      await self.mq.close();
      dir[Symbol.dispose]();
    },
  };
  return self;
}

export function allocatedBytes(directory) {
  const blocks = (name) => statSync(join(directory, name), { throwIfNoEntry: false })?.blocks ?? 0;
  return readdirSync(directory, { recursive: true }).reduce((sum, name) => sum + blocks(name) * 512, 0);
}
