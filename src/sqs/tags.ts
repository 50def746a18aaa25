/** A queue's tags, each of which is one entry of its topic's metadata. */
import type { Call } from "./call.ts";
import type { Parts } from "./parts.ts";
import { METADATA, type MetadataChange } from "./queue.ts";
import { nameFor } from "./queues.ts";
import { invalid, missing } from "./refusals.ts";
import { isCarriable } from "./text.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

const MOST_TAGS = 50;
const LONGEST_KEY = 128;
const LONGEST_VALUE = 256;

/** Checks new tags for a queue that has `present` already. */
export function storedTags(
  queueName: string,
  tags: Readonly<Record<string, string>>,
  present: readonly string[],
): MetadataChange {
  if (new Set([...present, ...Object.keys(tags)]).size > MOST_TAGS)
    throw invalid(`Too many tags added for queue ${queueName}.`);
  const change: MetadataChange = {};
  for (const [key, value] of Object.entries(tags)) {
    checkKey(key);
    if (value.length > LONGEST_VALUE)
      throw invalid(`Tag values must be between 0 and ${LONGEST_VALUE} characters in length.`);
    if (!isCarriable(key) || !isCarriable(value)) throw invalid("Tags must not contain control characters.");
    change[METADATA.tag + key] = value;
  }
  return change;
}

function checkKey(key: string): void {
  if (key === "" || key.length > LONGEST_KEY)
    throw invalid(`Tag keys must be between 1 and ${LONGEST_KEY} characters in length.`);
}

export async function tagQueue({ queues }: Parts, input: InputOf<"TagQueue">, call: Call): Promise<object> {
  const name = nameFor(input, "admin", call);
  const { Tags: tags = {} } = input;
  await queues.change(name, async () => {
    const queue = await queues.get(name);
    if (Object.keys(tags).length === 0) throw missing("Tags");
    const present = queue.entriesOf(METADATA.tag).map(([key]) => key);
    await queues.put(queue, { metadata: storedTags(name, tags, present) });
  });
  return {};
}

export async function untagQueue(
  { queues }: Parts,
  input: InputOf<"UntagQueue">,
  call: Call,
): Promise<object> {
  const name = nameFor(input, "admin", call);
  const { TagKeys: keys = [] } = input;
  await queues.change(name, async () => {
    const queue = await queues.get(name);
    if (keys.length === 0) throw missing("TagKeys");
    for (const key of keys) checkKey(key);
    const gone = queue.entriesOf(METADATA.tag).filter(([key]) => keys.includes(key));
    await queues.put(queue, {
      metadata: Object.fromEntries(gone.map(([key]) => [METADATA.tag + key, null])),
    });
  });
  return {};
}

export async function listTags(
  { queues }: Parts,
  input: InputOf<"ListQueueTags">,
  call: Call,
): Promise<OutputOf<"ListQueueTags">> {
  const queue = await queues.get(nameFor(input, "any", call));
  return { Tags: Object.fromEntries(queue.entriesOf(METADATA.tag)) };
}
