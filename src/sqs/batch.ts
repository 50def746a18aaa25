/** What the three batch actions share: the rules for a batch's shape, and the answer for each entry. Pure. */
import { SqsError } from "./errors.ts";

const MOST_ENTRIES = 10;
const ENTRY_ID = /^[\w-]{1,80}$/;

interface Entry {
  readonly Id?: string | undefined;
}

interface Failure extends Entry {
  readonly SenderFault: boolean;
  readonly Code: string;
  readonly Message: string;
}

export interface BatchAnswer<Output> {
  readonly Successful: (Entry & Output)[];
  readonly Failed: Failure[];
}

export function checkEntries<Given extends Entry>(
  action: string,
  entries: readonly Given[] | undefined,
): readonly Given[] {
  if (!entries?.length)
    throw new SqsError(
      "EmptyBatchRequest",
      `There should be at least one ${action}RequestEntry in the request.`,
    );
  if (entries.length > MOST_ENTRIES) {
    throw new SqsError(
      "TooManyEntriesInBatchRequest",
      `Maximum number of entries per request are ${MOST_ENTRIES}. You have sent ${entries.length}.`,
    );
  }
  const seen: string[] = [];
  for (const { Id = "" } of entries) {
    if (!ENTRY_ID.test(Id)) {
      throw new SqsError(
        "InvalidBatchEntryId",
        "A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most 80 letters long.",
      );
    }
    if (seen.includes(Id)) throw new SqsError("BatchEntryIdsNotDistinct", `Id ${Id} repeated.`);
    seen.push(Id);
  }
  return entries;
}

/** Checks each entry alone, and hands those that pass to one call of `run`, which gives an outcome for each. */
export async function answerEach<Given extends Entry, Checked, Output extends object>(
  entries: readonly Given[],
  check: (entry: Given, index: number) => Checked,
  run: (passed: Checked[]) => Promise<(Output | SqsError)[]>,
): Promise<BatchAnswer<Output>> {
  const passed: Checked[] = [];
  const refusals = entries.map((entry, index) => {
    try {
      passed.push(check(entry, index));
      return undefined;
    } catch (error) {
      if (!(error instanceof SqsError)) throw error;
      return error;
    }
  });
  const outcomes = passed.length > 0 ? await run(passed) : [];
  const answer: BatchAnswer<Output> = { Successful: [], Failed: [] };
  let next = 0;
  entries.forEach(({ Id }, index) => {
    const outcome = refusals[index] ?? (outcomes[next++] as Output | SqsError);
    if (outcome instanceof SqsError)
      answer.Failed.push({
        Id,
        SenderFault: outcome.isSenderFault,
        Code: outcome.code,
        Message: outcome.message,
      });
    else answer.Successful.push({ Id, ...outcome });
  });
  return answer;
}
