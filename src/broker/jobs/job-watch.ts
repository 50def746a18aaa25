import { PROPERTY, type Properties } from "../../api/record/properties.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import type { QueuePosition } from "../groups/events.ts";
import type { BrokerEvent } from "../state.ts";

/** One caller's interest in one job. */
export interface Watch extends Disposable {
  /** Aborts once the job may have ended. */
  readonly changed: AbortSignal;
  /** Until this is called, it hears only of the message joining its queue, and of changes to the whole topic. */
  follow(position: QueuePosition): void;
}

/** Tells those who wait for a job of the records that may end it, and of no other job's. */
export class JobWatch {
  readonly #watchers = new KeyedPool((_subject: string) => new Set<AbortController>());

  get isIdle(): boolean {
    return this.#watchers.size === 0;
  }

  watch(topic: string, id: string): Watch {
    const controller = new AbortController();
    const subjects: string[] = [];
    const listen = (subject: string): void => {
      this.#watchers.getOrCreate(subject).add(controller);
      subjects.push(subject);
    };
    listen(topic);
    listen(ofId(id));
    return {
      changed: controller.signal,
      follow: (position) => listen(ofPosition(topic, position)),
      [Symbol.dispose]: () => {
        for (const subject of subjects) {
          const watchers = this.#watchers.get(subject);
          if (watchers?.delete(controller) && watchers.size === 0) this.#watchers.remove(subject);
        }
      },
    };
  }

  /** For each record that the journal appends. */
  note(event: BrokerEvent | undefined, properties: Properties | undefined): void {
    const id = properties?.get(event ? PROPERTY.ends : PROPERTY.id);
    for (const subject of id === undefined ? subjectsOf(event) : [ofId(id)])
      for (const watcher of this.#watchers.get(subject) ?? []) watcher.abort();
  }
}

/** A topic's name holds no space, so these cannot be taken for one. */
const ofId = (id: string): string => ` ${id.toUpperCase()}`;
const ofPosition = (topic: string, position: QueuePosition): string => `${topic} ${position}`;

function subjectsOf(event: BrokerEvent | undefined): string[] {
  switch (event?.type) {
    case "settle":
      return [...(event.ack ?? []), ...(event.dead ?? []).map(([position]) => position)].map((position) =>
        ofPosition(event.topic, position),
      );
    case "remove":
      return [event.place === undefined ? ofId(event.id as string) : ofPosition(event.topic, event.place)];
    case "expire":
    case "seek":
    case "offsets":
    case "forget":
    case "compact":
    case "group":
    case "group-deleted":
      return [event.topic];
    case "topic-purged":
    case "topic-deleted":
      return [event.name];
    case "timers-dropped":
      return event.topics?.map(([topic]) => topic) ?? [];
    default:
      return [];
  }
}
