/** What became of one message in one group. */
import type { JSX } from "preact";
import type { JobInfo, JobState } from "../../client/index.ts";
import { indented } from "../body-text.ts";
import { legible, moment } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Propose } from "../parts/confirm.tsx";
import { JobActions, StateBadge } from "../parts/jobs.tsx";
import { Answer, Card, Facts, Heading } from "../parts/layout.tsx";
import { MessageDetails } from "../parts/message.tsx";
import { discard, redrive } from "../proposals/dead-letters.ts";
import type { GroupName } from "../proposals/group.ts";
import { linkTo } from "../route.ts";

const MEANINGS: Readonly<Record<JobState, string>> = {
  delayed: "It is not due yet.",
  waiting: "It waits for a worker, or for its turn under the group's limits.",
  leased: "A worker has it.",
  retrying: "An attempt has failed, and it will be tried again.",
  dead: "It has failed for good, unless it is redriven.",
  done: "A worker has acknowledged it.",
  skipped: "The group will not run it, because of its tags, a seek, a removal or a discard.",
  expired: "It expired before the group had settled it.",
};

export function Job({ group, id }: { group: GroupName; id: string }): JSX.Element {
  const { topic, name } = group;
  const job = useLoaded((mq) => mq.job(topic, name, id), [], REFRESH_MS);
  // A delayed message gets its place when it falls due.
  const message = useLoaded((mq) => mq.get(id), [job.value?.state === "delayed"]);
  const note = (
    <>
      <code class="id">{legible(id)}</code> in{" "}
      <a href={linkTo("groups", { topic, group: name })}>
        {topic} / {name}
      </a>
    </>
  );
  return (
    <>
      <Heading title="Job" note={note}>
        {job.value && <JobActions group={group} job={job.value} />}
        {job.value?.state === "dead" && (
          <>
            <Propose to={redrive(group, id)}>Redrive</Propose>
            <Propose to={discard(group, id)}>Discard</Propose>
          </>
        )}
      </Heading>
      <Answer of={job}>
        {(info) => (
          <>
            <Story job={info} />
            <Card title="Message">
              <Answer of={message}>{(value) => <MessageDetails message={value} />}</Answer>
            </Card>
          </>
        )}
      </Answer>
    </>
  );
}

function Story({ job }: { job: JobInfo }): JSX.Element {
  const { state, lastError, progress, result } = job;
  return (
    <Card title="State" actions={<StateBadge state={state} />}>
      <div class="message">
        <p>{MEANINGS[state]}</p>
        <Facts
          of={[
            ["Attempts", job.attempt],
            ["Worker", job.worker],
            ["Due", moment(job.dueAt)],
          ]}
        />
        {lastError !== undefined && <h3>Last error</h3>}
        {lastError !== undefined && <pre class="problem">{legible(lastError)}</pre>}
        <Json title="Progress" value={progress} />
        <Json title="Result" value={result} />
      </div>
    </Card>
  );
}

function Json({ title, value }: { title: string; value: unknown }): JSX.Element | null {
  if (value === undefined) return null;
  return (
    <>
      <h3>{title}</h3>
      <pre class="body">{legible(indented(JSON.stringify(value)))}</pre>
    </>
  );
}
