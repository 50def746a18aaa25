/** Lists queues, a page at a time. A caller sees only those to which it has some right. */
import type { Call } from "./call.ts";
import { isQueueName, urlOf } from "./names.ts";
import type { Parts } from "./parts.ts";
import type { Queue } from "./queue.ts";
import { maySee, nameFor } from "./queues.ts";
import { checkRange, invalid } from "./refusals.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

const LONGEST_PAGE = 1000;

export async function listQueues(
  { queues }: Parts,
  input: InputOf<"ListQueues">,
  call: Call,
): Promise<OutputOf<"ListQueues">> {
  const { urls, NextToken } = pageOf(await queues.list(input.QueueNamePrefix), input, call);
  return { QueueUrls: urls, NextToken };
}

export async function listDeadLetterSources(
  { queues }: Parts,
  input: InputOf<"ListDeadLetterSourceQueues">,
  call: Call,
): Promise<OutputOf<"ListDeadLetterSourceQueues">> {
  const { name } = await queues.get(nameFor(input, "any", call));
  const { urls, NextToken } = pageOf(await queues.sourcesOf(name), input, call);
  return { queueUrls: urls, NextToken };
}

/** A token holds the last name of its page, so a list can be walked while it changes, and on any broker. */
function pageOf(
  sorted: readonly Queue[],
  { MaxResults, NextToken }: Pick<InputOf<"ListQueues">, "MaxResults" | "NextToken">,
  call: Call,
): { urls: string[]; NextToken: string | undefined } {
  checkRange("MaxResults", MaxResults, 1, LONGEST_PAGE, "MaxResults must be an integer between 1 and 1000.");
  const after = NextToken ? Buffer.from(NextToken, "base64").toString() : "";
  if (NextToken && !isQueueName(after)) throw invalid("Invalid NextToken value.");
  const names = sorted.map(({ name }) => name).filter((name) => name > after && maySee(name, call));
  const page = names.slice(0, MaxResults ?? LONGEST_PAGE);
  const last = MaxResults !== undefined && names.length > page.length ? page.at(-1) : undefined;
  return { urls: page.map((name) => urlOf(name, call)), NextToken: last && btoa(last) };
}
