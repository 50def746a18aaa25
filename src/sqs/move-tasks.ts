/** Starts, lists and cancels the tasks that empty a dead-letter queue. A task runs on the broker that started it. */
import type { Logger } from "@logtape/logtape";
import { stopping } from "../runtime/errors.ts";
import type { Call } from "./call.ts";
import { SqsError } from "./errors.ts";
import { isActive, type MoveRecord, recordsIn, seenFromAfar, taskHandleOf, taskIn } from "./move-record.ts";
import { Mover } from "./mover.ts";
import { isQueueName, nameInArn, topicOf } from "./names.ts";
import type { Parts } from "./parts.ts";
import { METADATA, type MetadataChange, type Queue } from "./queue.ts";
import { authorize } from "./queues.ts";
import { checkRange, invalid, invalidValue, required } from "./refusals.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

const KEPT_TASKS = 10;
const MOST_RUNNING = 100;
const MOST_PER_SECOND = 500;

type ArnParameter = "SourceArn" | "DestinationArn";

export class MoveTasks implements AsyncDisposable {
  readonly #parts: Parts;
  readonly #log: Logger;
  readonly #running = new Map<string, Mover>();
  #isClosed = false;

  constructor(parts: Parts, log: Logger) {
    this.#parts = parts;
    this.#log = log;
  }

  async start(input: InputOf<"StartMessageMoveTask">, call: Call): Promise<OutputOf<"StartMessageMoveTask">> {
    const { queues, clock } = this.#parts;
    const sourceArn = required("SourceArn", input.SourceArn);
    const destinationArn = input.DestinationArn || undefined;
    const source = nameIn("SourceArn", sourceArn, "admin", call);
    const destination = destinationArn && nameIn("DestinationArn", destinationArn, "send", call);
    const perSecond = input.MaxNumberOfMessagesPerSecond;
    checkRange("MaxNumberOfMessagesPerSecond", perSecond, 1, MOST_PER_SECOND);
    return queues.change(source, async () => {
      const queue = await this.#get("SourceArn", source);
      await this.#checkRoute(queue, destination);
      const earlier = this.#recordsOf(queue);
      this.#checkRoom(earlier);
      const record: MoveRecord = {
        id: crypto.randomUUID(),
        number: (earlier[0]?.number ?? 0) + 1,
        sourceArn,
        destinationArn,
        perSecond,
        toMove: (await queues.counts(queue)).ready,
        startedAt: clock.now(),
        status: "RUNNING",
        moved: 0,
        savedAt: clock.now(),
      };
      const metadata: MetadataChange = { [METADATA.move + record.id]: JSON.stringify(record) };
      for (const { id } of earlier.slice(KEPT_TASKS - 1)) metadata[METADATA.move + id] = null;
      await queues.put(queue, { metadata });
      if (this.#isClosed) throw stopping();
      call.audit({ topic: queue.topic, destination });
      const maySend = (name: string): boolean => call.may("send", topicOf(name));
      const mover = new Mover(this.#parts, record, { source, destination, maySend }, this.#log);
      this.#running.set(record.id, mover);
      void mover.ended.then(() => this.#running.delete(record.id));
      return { TaskHandle: taskHandleOf(record) };
    });
  }

  async list(input: InputOf<"ListMessageMoveTasks">, call: Call): Promise<OutputOf<"ListMessageMoveTasks">> {
    const source = nameIn("SourceArn", required("SourceArn", input.SourceArn), "any", call);
    const { MaxResults: max = 1 } = input;
    checkRange("MaxResults", max, 1, KEPT_TASKS);
    const records = await this.#parts.queues.change(source, async () =>
      this.#recordsOf(await this.#get("SourceArn", source)),
    );
    return {
      Results: records.slice(0, max).map((record) => ({
        TaskHandle: record.status === "RUNNING" ? taskHandleOf(record) : undefined,
        Status: record.status,
        SourceArn: record.sourceArn,
        DestinationArn: record.destinationArn,
        MaxNumberOfMessagesPerSecond: record.perSecond,
        ApproximateNumberOfMessagesMoved: record.moved,
        ApproximateNumberOfMessagesToMove: record.toMove,
        FailureReason: record.failure,
        StartedTimestamp: record.startedAt,
      })),
    };
  }

  async cancel(
    input: InputOf<"CancelMessageMoveTask">,
    call: Call,
  ): Promise<OutputOf<"CancelMessageMoveTask">> {
    const { queues } = this.#parts;
    const task = taskIn(required("TaskHandle", input.TaskHandle));
    if (!task) throw invalid("Value for parameter TaskHandle is invalid.");
    const source = nameIn("SourceArn", task.sourceArn, "admin", call);
    const { record, mover } = await queues.change(source, async () => {
      const queue = await this.#get("SourceArn", source);
      const record = this.#recordsOf(queue).find(({ id }) => id === task.taskId);
      if (!record) throw new SqsError("ResourceNotFoundException", "Task does not exist.");
      if (!isActive(record)) throw invalid("Only active tasks can be cancelled.");
      const mover = this.#running.get(record.id);
      if (mover) mover.cancel();
      else await queues.put(queue, { metadata: { [METADATA.cancelledMove]: record.id } });
      return { record, mover };
    });
    await mover?.ended;
    return { ApproximateNumberOfMessagesMoved: (mover?.record ?? record).moved };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    for (const mover of this.#running.values()) mover.stop();
    await Promise.all(Array.from(this.#running.values(), ({ ended }) => ended));
  }

  /** Within `change`, or a task could end and be forgotten after the queue was read. */
  #recordsOf(queue: Queue): MoveRecord[] {
    const nowMs = this.#parts.clock.now();
    return recordsIn(queue).map(
      (saved) => this.#running.get(saved.id)?.record ?? seenFromAfar(saved, queue, nowMs),
    );
  }

  async #get(parameter: ArnParameter, name: string): Promise<Queue> {
    const queue = await this.#parts.queues.find(name);
    if (!queue) throw noSuchResource(parameter);
    return queue;
  }

  async #checkRoute(source: Queue, destination: string | undefined): Promise<void> {
    if ((await this.#parts.queues.sourcesOf(source.name)).length === 0)
      throw invalid("Source queue must be configured as a Dead Letter Queue.");
    if (destination === undefined) return;
    if (destination === source.name)
      throw invalid("The source and the destination must be different queues.");
    if ((await this.#get("DestinationArn", destination)).isFifo !== source.isFifo)
      throw invalid("The source and the destination must be the same type of queue.");
  }

  #checkRoom(earlier: readonly MoveRecord[]): void {
    if (earlier.some(isActive)) {
      throw invalid(
        "There is already a task running. Only one active task is allowed for a source queue arn at a given time.",
      );
    }
    if (this.#running.size >= MOST_RUNNING)
      throw new SqsError("RequestThrottled", `${MOST_RUNNING} move tasks are running. Wait for one to end.`);
  }
}

function nameIn(parameter: ArnParameter, arn: string, right: "admin" | "send" | "any", call: Call): string {
  const name = nameInArn(arn);
  if (name === undefined) throw invalidValue(parameter, arn, "It must be the ARN of an SQS queue.");
  if (!isQueueName(name)) throw noSuchResource(parameter);
  authorize(name, right, call);
  return name;
}

function noSuchResource(parameter: ArnParameter): SqsError {
  const message = `The resource that you specified for the ${parameter} parameter doesn't exist.`;
  return new SqsError("ResourceNotFoundException", message);
}
