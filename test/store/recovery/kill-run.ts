/** Kills a real `serve` again and again while it takes batches over HTTP, and checks what each restart finds. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Command, EXECUTABLE, ROOT, type Runtime, scriptCommand } from "../../../scripts/project.ts";
import { freePort, untilHealthy } from "../../../scripts/serving.ts";
import { connect, type Keelmq } from "../../../src/client/index.ts";
import { Random } from "../../simulation/random.ts";

const QUEUES = 6;

export interface KillRun {
  readonly runtime: Runtime;
  readonly flush: string;
  readonly writeMode: string;
  readonly kills: number;
  readonly seed: number;
}

export interface KillTally {
  acknowledged: number;
  /** Acknowledged and then gone, which only `async` with `buffered` allows. */
  lost: number;
}

/** One queue's writer, and what it has sent. */
class Stream {
  readonly #queue: number;
  readonly #random: Random;
  readonly #tally: KillTally;
  readonly #bodies: string[] = [];
  #batchEnds = new Set([0]);
  #acknowledged = 0;
  #checked = 0;
  #serial = 0;

  constructor(queue: number, random: Random, tally: KillTally) {
    this.#queue = queue;
    this.#random = random;
    this.#tally = tally;
  }

  async sendBatch(mq: Keelmq): Promise<void> {
    const queue = this.#queue;
    const batch = Array.from({ length: 1 + this.#random.below(20) }, () => {
      const body = `${queue} ${this.#serial++} ${"x".repeat(this.#random.below(1500))}`;
      return { body, queue, keys: [`key${this.#serial}`] };
    });
    this.#batchEnds.add(this.#bodies.push(...batch.map(({ body }) => body)));
    const sent = await mq.sendBatch("t", batch);
    assert.equal(sent[0]?.offset, this.#acknowledged);
    this.#acknowledged = this.#bodies.length;
    this.#tally.acknowledged += batch.length;
  }

  async check(mq: Keelmq, mayLose: boolean, fromStart: boolean): Promise<void> {
    let offset = fromStart ? 0 : this.#checked;
    for (let end = offset + 1; offset < end; ) {
      const page = await mq.read("t", { queue: this.#queue, offset, limit: 1000 });
      for (const message of page.messages) assert.equal(message.text(), this.#bodies[offset++]);
      assert.equal(page.nextOffset, offset);
      end = page.maxOffset;
    }
    assert.ok(this.#batchEnds.has(offset), `A batch was cut at offset ${offset}`);
    const lost = Math.max(0, this.#acknowledged - offset);
    assert.ok(mayLose || lost === 0, `${lost} acknowledged messages were lost`);
    this.#tally.lost += lost;
    this.#bodies.length = this.#checked = this.#acknowledged = offset;
    this.#batchEnds = new Set([offset]);
  }
}

export async function killUnderLoad(run: KillRun, tally: KillTally): Promise<void> {
  const random = new Random(run.seed);
  const streams = Array.from({ length: QUEUES }, (_, queue) => new Stream(queue, random, tally));
  const mayLose = run.flush === "async" && run.writeMode === "buffered";
  const directory = mkdtempSync(join(tmpdir(), "keelmq-kills-"));
  using cleanUp = new DisposableStack();
  cleanUp.defer(() => rmSync(directory, { recursive: true, force: true }));
  for (let kills = 0; kills <= run.kills; kills++) {
    await using server = await serve(run, directory);
    const { mq } = server;
    if (kills === 0) await mq.putTopic("t", { queues: QUEUES });
    for (const stream of streams) await stream.check(mq, mayLose, kills === run.kills);
    if (kills === run.kills) return;
    for (const stream of streams) await stream.sendBatch(mq);
    const load = streams.map(async (stream) => {
      for (;;) await stream.sendBatch(mq);
    });
    const endings = Promise.allSettled(load);
    // Only the kill may end a writer.
    await Promise.race([sleep(random.below(150)), ...load]);
    await server.kill();
    for (const ending of await endings)
      if (ending.status === "rejected" && ending.reason instanceof assert.AssertionError) throw ending.reason;
  }
}

async function serve({ runtime, flush, writeMode }: KillRun, directory: string) {
  const port = await freePort();
  const [program, ...leading]: Command =
    runtime === "bun" ? [EXECUTABLE] : scriptCommand(runtime, join(ROOT, "src/cli/main.ts"));
  const flags = { dir: directory, port, flush, "write-mode": writeMode, "segment-size": "1MiB" };
  const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  const child = spawn(program, [...leading, "serve", ...args], { stdio: "ignore" });
  const exited = once(child, "exit");
  const url = `http://127.0.0.1:${port}`;
  await untilHealthy(url, child);
  const kill = async (): Promise<void> => {
    child.kill("SIGKILL");
    await exited;
  };
  return { mq: connect(url, { retryFor: 0 }), kill, [Symbol.asyncDispose]: kill };
}
