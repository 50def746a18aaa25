/** Edits the statements of a queue's `Policy`. The broker stores that, and never goes by it. */
import type { Call } from "./call.ts";
import { SqsError } from "./errors.ts";
import { arnOf } from "./names.ts";
import type { Parts } from "./parts.ts";
import { changedAttributes, checkAttribute } from "./queue-attributes.ts";
import { nameFor } from "./queues.ts";
import { invalidValue, missing, required } from "./refusals.ts";
import { isObject, objectIn } from "./text.ts";
import { type InputOf, isActionName } from "./wire/shapes.ts";

const LABEL = /^[\w-]{1,80}$/;
const ACCOUNT_ID = /^\d{12}$/;
const MOST_ACTIONS = 7;
const OWNER_ONLY: ReadonlySet<string> = new Set([
  "AddPermission",
  "RemovePermission",
  "CreateQueue",
  "DeleteQueue",
  "ListQueues",
  "SetQueueAttributes",
]);

export function addPermission(parts: Parts, input: InputOf<"AddPermission">, call: Call): Promise<object> {
  const name = nameFor(input, "admin", call);
  return editStatements(parts, name, call, (statements) => {
    const label = required("Label", input.Label);
    const { AWSAccountIds: accounts = [], Actions: actions = [] } = input;
    if (!LABEL.test(label))
      throw invalidValue(
        "Label",
        label,
        "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length.",
      );
    checkActions(actions);
    if (accounts.length === 0 || !accounts.every((account) => ACCOUNT_ID.test(account)))
      throw invalidValue("PrincipalId", `[${accounts.join(", ")}]`, "Unable to verify.");
    if (statements.some((each) => hasLabel(each, label)))
      throw invalidValue("Label", label, "Already exists.");
    const added = {
      Sid: label,
      Effect: "Allow",
      Principal: { AWS: oneOrList(accounts.map((account) => `arn:aws:iam::${account}:root`)) },
      Action: oneOrList(actions.map((action) => `SQS:${action}`)),
      Resource: arnOf(name, call),
    };
    return [...statements, added];
  });
}

export function removePermission(
  parts: Parts,
  input: InputOf<"RemovePermission">,
  call: Call,
): Promise<object> {
  return editStatements(parts, nameFor(input, "admin", call), call, (statements) => {
    const label = required("Label", input.Label);
    const kept = statements.filter((each) => !hasLabel(each, label));
    if (kept.length === statements.length) throw invalidValue("Label", label, "can't find label.");
    return kept;
  });
}

function checkActions(actions: readonly string[]): void {
  if (actions.length === 0) throw missing("Actions");
  if (actions.length > MOST_ACTIONS)
    throw new SqsError(
      "OverLimit",
      `${actions.length} Actions were found, maximum allowed is ${MOST_ACTIONS}.`,
    );
  for (const action of actions) {
    if (OWNER_ONLY.has(action))
      throw invalidValue(
        "ActionName",
        `SQS:${action}`,
        "Only the queue owner is allowed to invoke this action.",
      );
    if (action !== "*" && !isActionName(action))
      throw invalidValue(
        "ActionName",
        `SQS:${action}`,
        "Please refer to the appropriate WSDL for a list of valid actions.",
      );
  }
}

async function editStatements(
  { queues, clock }: Parts,
  name: string,
  call: Call,
  edit: (statements: readonly unknown[]) => unknown[],
): Promise<object> {
  await queues.change(name, async () => {
    const queue = await queues.get(name);
    const policy = objectIn(queue.attributes.Policy) ?? {
      Version: "2008-10-17",
      Id: `${arnOf(name, call)}/SQSDefaultPolicy`,
    };
    const Statement = edit([policy.Statement ?? []].flat());
    const Policy = checkAttribute(
      "Policy",
      Statement.length > 0 ? JSON.stringify({ ...policy, Statement }) : "",
    );
    await queues.put(queue, queue.changeTo(changedAttributes(queue.attributes, { Policy }), clock.now()));
  });
  return {};
}

function hasLabel(statement: unknown, label: string): boolean {
  return isObject(statement) && statement.Sid === label;
}

function oneOrList(values: string[]): string | string[] | undefined {
  return values.length === 1 ? values[0] : values;
}
