import { checkInteger, checkOptions } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { ListOptions, TopicInfo, TopicOptions } from "../../api/types.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { Core } from "../journal.ts";
import { pageOf } from "../listing.ts";
import type { Topics } from "./topics.ts";

const TOPIC_OPTIONS: ReadonlySet<string> = new Set(["queues"]);

/** Makes, widens, lists and deletes topics. */
export class TopicAdmin {
  readonly #core: Core;
  readonly #topics: Topics;

  constructor(core: Core) {
    this.#core = core;
    this.#topics = core.state.topics;
  }

  list(options: ListOptions): TopicInfo[] {
    return pageOf(this.#topics, (topic) => topic.name, options).map((topic) => topic.info());
  }

  async put(name: string, options: TopicOptions): Promise<TopicInfo> {
    checkOptions(options, TOPIC_OPTIONS);
    const queues = checkInteger("queues", options.queues, 1, LIMITS.queues);
    return this.#core.store.write("send", () => {
      const topic = this.#topics.find(name);
      if (!topic) this.#topics.propose(name, queues);
      else if (topic.queueCount > queues) {
        throw new BrokerError("topic_conflict", {
          problem: `The topic ${topic.name} has ${topic.queueCount} queues, and fewer would hide messages`,
          remedy: "keep that many, or use a new topic",
        });
      }
      if (topic?.queueCount !== queues) this.#core.journal.record({ type: "topic", name, queues });
      return this.#topics.get(name).info();
    });
  }

  /** A control write, so that it works on a full store. */
  async delete(name: string): Promise<void> {
    const { polls, journal } = this.#core;
    await journal.write(() =>
      journal.record({ type: "topic-deleted", name: this.#topics.get(name, "check the name").name }),
    );
    polls.wake(name);
  }
}
