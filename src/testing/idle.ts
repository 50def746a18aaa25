import { invalid } from "../api/arguments.ts";
import { hasWork } from "../broker/groups/deliverable.ts";
import type { Group } from "../broker/groups/group.ts";
import { quote } from "../runtime/errors.ts";
import type { TestParts } from "./driven-clock.ts";

type Subject = string | { readonly topic: string; readonly group: string } | undefined;

/** `mq.idle`. */
export async function idle(parts: TestParts, subject: Subject, groupName?: string): Promise<void> {
  const { topic, group } =
    typeof subject === "object" ? namesOf(subject) : { topic: subject, group: groupName };
  const isWanted = (each: { readonly topic: string; readonly group: string }): boolean =>
    (topic ?? each.topic) === each.topic && (group ?? each.group) === each.group;
  const { services, activity, workers } = parts;
  workers.renew();
  await activity.rest("idle()", () => {
    const groups = [...services.state.groups].filter(({ id }) => isWanted(id));
    if (groups.length === 0 && topic !== undefined)
      return `the topic ${quote(topic)} has no group${group === undefined ? "" : ` ${quote(group)}`}; check the name, or start a worker`;
    for (const each of groups) {
      const reason = whyBusy(parts, each);
      if (reason) return `the group ${quote(each.id.group)} of ${quote(each.id.topic)} ${reason}`;
    }
    return undefined;
  });
}

function namesOf(jobs: Exclude<Subject, string | undefined>): { topic: string; group: string } {
  if (typeof jobs?.topic === "string" && typeof jobs.group === "string")
    return { topic: jobs.topic, group: jobs.group };
  throw invalid(
    `idle was given ${quote(jobs)}`,
    "pass a handle from jobs(), or a topic's name and a group's",
  );
}

function whyBusy({ services, workers }: TestParts, group: Group): string | undefined {
  const { topic, group: name } = group.id;
  const runs = [...workers.runs].filter(
    (run) => run.topic === topic && run.group === name && !run.signal.aborted,
  );
  if (runs.length > 0)
    return `has ${runs.length} running; let its handlers end, advance the clock to their timeout, or raise idleTimeout`;
  if (group.leasedCount > 0)
    return `has ${group.leasedCount} leased; settle them, or advance the clock to the end of their leases`;
  if (!hasWork(services.store, group)) return undefined;
  return workers.hasWorker(topic, name)
    ? "still has messages to deliver; look for a job that is sent or retried for ever with no delay, or raise idleTimeout"
    : "has messages to deliver, and no worker in this process; start one with work() or consume()";
}
