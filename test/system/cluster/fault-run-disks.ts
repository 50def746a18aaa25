/** What a fault run does to the disk of a running broker. */
import { execFileSync } from "node:child_process";
import { closeSync, existsSync, openSync, readdirSync, readFileSync, rmSync, writeSync } from "node:fs";
import { until } from "../../support/server.ts";

const snapshotOf = (broker) => `${broker.dir}-snapshot`;
const copy = (from, to) => execFileSync("cp", ["--archive", "--sparse=always", from, to]);

export const hasSnapshot = (broker) => existsSync(snapshotOf(broker));

/** The whole directory at one instant, as a virtual machine's snapshot has it. */
export async function takeSnapshot(broker) {
  const threads = `/proc/${broker.process.child.pid}/task`;
  const isStopped = (thread) =>
    unlessGone(() => /\) T /.test(readFileSync(`${threads}/${thread}/stat`, "latin1"))) ?? true;
  rmSync(snapshotOf(broker), { recursive: true, force: true });
  broker.signal("SIGSTOP");
  await until(() => readdirSync(threads).every(isStopped));
  copy(broker.dir, snapshotOf(broker));
  broker.signal("SIGCONT");
}

export function rollBack(broker) {
  broker.wipe();
  copy(snapshotOf(broker), broker.dir);
}

/**
 * Flips a bit in the newest segment of a copy's log, among the bytes that it has written. It gives that file,
 * and a function that says whether the byte is `damaged`, `mended`, or `gone` with its segment.
 */
export function damageLog(broker, shard, random) {
  const [base, bytes] = [...broker.readLog(shard)].at(-1);
  const { path } = broker.segments(shard).find((segment) => segment.base === base);
  const at = random(bytes.findLastIndex((byte) => byte !== 0));
  const sound = bytes[at];
  bytes[at] ^= 1 << random(8);
  const file = openSync(path, "r+");
  writeSync(file, bytes, at, 1, at);
  closeSync(file);
  const states = { [sound]: "mended", [bytes[at]]: "damaged" };
  return { path, stateOf: () => unlessGone(() => states[readFileSync(path)[at]]) ?? "gone" };
}

function unlessGone(look) {
  try {
    return look();
  } catch (error) {
    if (error.code !== "ENOENT" && error.code !== "ESRCH") throw error;
    return undefined;
  }
}
