/** What topics should hold after a list of writes, in plain arrays. */

export interface ModelMessage {
  readonly queue: number;
  readonly body: string;
  readonly key: string | undefined;
  readonly sentAt: number;
  /** Known once it has been acknowledged or read. */
  storedAt?: number;
  id?: string;
  offset?: number;
}

export type Write =
  | { readonly type: "send"; readonly topic: string; readonly messages: ModelMessage[] }
  | { readonly type: "put"; readonly topic: string; readonly queues: number }
  | { readonly type: "delete"; readonly topic: string };

export interface ModelQueue {
  readonly minOffset: number;
  readonly messages: readonly ModelMessage[];
}

export interface ModelTopic {
  /** 0 while the topic does not exist. Its queues keep their offsets. */
  readonly queueCount: number;
  readonly queues: readonly ModelQueue[];
}

export type Model = Readonly<Record<string, ModelTopic>>;

export const MOST_QUEUES = 3;

export function emptyModel(topics: readonly string[]): Model {
  const queues = Array.from({ length: MOST_QUEUES }, () => ({ minOffset: 0, messages: [] }));
  return Object.fromEntries(topics.map((topic) => [topic, { queueCount: 0, queues }]));
}

export function nextOffsetOf(queue: ModelQueue): number {
  return queue.minOffset + queue.messages.length;
}

export function applied(model: Model, write: Write): Model {
  return { ...model, [write.topic]: topicAfter(model[write.topic] as ModelTopic, write) };
}

function topicAfter({ queueCount, queues }: ModelTopic, write: Write): ModelTopic {
  if (write.type === "put") return { queueCount: write.queues, queues };
  if (write.type === "delete")
    return {
      queueCount: 0,
      queues: queues.map((queue) => ({ minOffset: nextOffsetOf(queue), messages: [] })),
    };
  return {
    queueCount: queueCount || 1,
    queues: queues.map(({ minOffset, messages }, id) => ({
      minOffset,
      messages: [...messages, ...write.messages.filter((message) => message.queue === id)],
    })),
  };
}
