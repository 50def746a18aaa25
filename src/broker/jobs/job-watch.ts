import { PROPERTY, type Properties } from "../../api/record/properties.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import type { GroupName, QueuePosition } from "../groups/events.ts";
import type { BrokerEvent } from "../state.ts";

/** A topic's name holds no space, so these cannot be taken for one. */
const ofId = (id: string): string => ` ${id.toUpperCase()}`;
const ofPosition = ({ topic, group }: GroupName, position: QueuePosition): string =>
  `${topic} ${group} ${position}`;

type Watches = KeyedPool<string, Set<Watch>>;

/** One caller's interest in one job. */
export class Watch implements Disposable {
  /** Whether the job's acknowledgement has come since `follow`. */
  isAcknowledged = false;
  readonly #watches: Watches;
  readonly #group: GroupName;
  readonly #subjects = new Set<string>();
  #change: AbortController | undefined;

  constructor(watches: Watches, group: GroupName, id: string) {
    this.#watches = watches;
    this.#group = group;
    this.#listen(group.topic);
    this.#listen(ofId(id));
  }

  /** Aborts once the job may have ended. */
  nextChange(): AbortSignal {
    this.#change = new AbortController();
    return this.#change.signal;
  }

  /** Until this is called, it hears only of the message joining its queue, and of changes to the whole topic. */
  follow(position: QueuePosition): void {
    this.#listen(ofPosition(this.#group, position));
  }

  wake(): void {
    this.#change?.abort();
  }

  [Symbol.dispose](): void {
    for (const subject of this.#subjects) {
      const watches = this.#watches.get(subject);
      if (watches?.delete(this) && watches.size === 0) this.#watches.remove(subject);
    }
  }

  #listen(subject: string): void {
    this.#watches.getOrCreate(subject).add(this);
    this.#subjects.add(subject);
  }
}

/** Tells those who wait for a job of the records that may end it, and of no other job's. */
export class JobWatch {
  readonly #watches: Watches = new KeyedPool(() => new Set());

  get isIdle(): boolean {
    return this.#watches.size === 0;
  }

  watch(group: GroupName, id: string): Watch {
    return new Watch(this.#watches, group, id);
  }

  /** For each record that the journal appends. */
  note(event: BrokerEvent | undefined, properties: Properties | undefined): void {
    const id = properties?.get(event ? PROPERTY.ends : PROPERTY.id);
    for (const subject of id === undefined ? subjectsOf(event) : [ofId(id)])
      for (const watch of this.#watches.get(subject) ?? []) watch.wake();
    if (event?.type !== "settle") return;
    for (const position of event.ack ?? []) {
      for (const watch of this.#watches.get(ofPosition(event, position)) ?? []) {
        watch.isAcknowledged = true;
        watch.wake();
      }
    }
  }
}

function subjectsOf(event: BrokerEvent | undefined): string[] {
  switch (event?.type) {
    case "settle":
      return event.dead?.map(([position]) => ofPosition(event, position)) ?? [];
    case "remove":
      return [event.place === undefined ? ofId(event.id as string) : ofPosition(event, event.place)];
    case "expire":
    case "hide":
    case "compact":
    case "forget":
    case "seek":
    case "offsets":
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
