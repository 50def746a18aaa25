/** The public types of topics, and of listing them. */

export interface QueueInfo {
  readonly queue: number;
  readonly minOffset: number;
  readonly maxOffset: number;
}

export interface TopicInfo {
  readonly name: string;
  readonly queues: QueueInfo[];
}

/** One page of topics or of groups. For the next, pass the last one's name as `after`. */
export interface ListOptions {
  /** Only names that start with this. Among the groups of all topics, a name is `topic/group`. */
  readonly prefix?: string | undefined;
  /** Only what sorts after this topic, or this `topic/group`. It need not exist. */
  readonly after?: string | undefined;
  /** The default is all. */
  readonly limit?: number | undefined;
}

export interface TopicOptions {
  /** From 1 to 1,024. The count can grow, which moves order keys to other queues, and never shrinks. */
  readonly queues: number;
}
