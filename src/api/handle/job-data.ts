/** Checks a job's data against its schema. Nothing here makes a promise unless the schema does. */
import { escapeControls, messageOf, quote } from "../../runtime/errors.ts";
import { invalid } from "../arguments.ts";
import { pathText } from "../json-losses.ts";
import type { JsonText } from "../json-text.ts";
import type {
  ConsumeHandler,
  Job,
  JobHandler,
  SchemaIssue,
  SchemaOutcome,
  StandardSchema,
} from "../types.ts";
import { Unrecoverable } from "../verdicts.ts";

const MOST_ISSUES = 5;
const ISSUE_CHARACTERS = 200;

export function checkSchema(schema: StandardSchema | undefined): void {
  if (schema === undefined || typeof schema?.["~standard"]?.validate === "function") return;
  throw invalid(
    `The schema is ${quote(schema)}, which is not a Standard Schema`,
    "pass one of a library such as Zod, Valibot or ArkType",
  );
}

/** Checks what a worker will read, which is not what the caller gave if that held a `Date`, for example. */
export function checkData(schema: StandardSchema | undefined, json: JsonText): Promise<void> | undefined {
  if (!schema) return undefined;
  const outcome = schema["~standard"].validate(JSON.parse(json.text));
  if (isPending(outcome)) return Promise.resolve(outcome).then(refuseIssues);
  refuseIssues(outcome);
  return undefined;
}

/** Data that is bad now will be bad at every attempt, so its job becomes a dead letter at once. */
export function handlerWithData(schema: StandardSchema | undefined, handler: JobHandler): ConsumeHandler {
  // The worker refuses it.
  if (typeof handler !== "function") return handler;
  return (message, context) => {
    const job = message as Job & { data: unknown };
    try {
      job.data = message.json();
    } catch (error) {
      throw new Unrecoverable(`The job's data is not JSON (${shortened(messageOf(error))})`);
    }
    if (!schema) return handler(job, context);
    const outcome = schema["~standard"].validate(job.data);
    if (!isPending(outcome)) return handler(withOutput(job, outcome), context);
    return outcome.then((awaited) => {
      context.signal.throwIfAborted();
      return handler(withOutput(job, awaited), context);
    });
  };
}

function withOutput(job: Job & { data: unknown }, outcome: SchemaOutcome<unknown>): Job {
  if (outcome.issues) throw new Unrecoverable(problemOf(outcome.issues));
  job.data = outcome.value;
  return job;
}

function refuseIssues({ issues }: SchemaOutcome<unknown>): void {
  if (issues) throw invalid(problemOf(issues), "give data that fits the schema once it is stored as JSON");
}

function isPending<T extends object>(outcome: T | Promise<T>): outcome is Promise<T> {
  return typeof (outcome as Promise<T>).then === "function";
}

function problemOf(issues: readonly SchemaIssue[]): string {
  const shown = Array.from(issues.slice(0, MOST_ISSUES), ({ message, path = [] }) => {
    const steps = Array.from(path, (step) => (typeof step === "object" ? step.key : step));
    return `${pathText("data", steps)}: ${shortened(message)}`;
  });
  if (issues.length > MOST_ISSUES) shown.push(`and ${issues.length - MOST_ISSUES} more`);
  return `The job's data does not fit its schema (${shown.join("; ")})`;
}

/** These texts often quote the data. */
function shortened(text: string): string {
  return escapeControls(String(text).slice(0, ISSUE_CHARACTERS).toWellFormed());
}
