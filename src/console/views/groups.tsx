import type { JSX } from "preact";
import type { GroupInfo } from "../../client/index.ts";
import { counted, fromNow, span, whole } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Propose } from "../parts/confirm.tsx";
import { DeadLetters } from "../parts/dead-letters.tsx";
import { Jobs, Workers } from "../parts/jobs.tsx";
import { Answer, Card, Facts, Heading, Problem, Warning } from "../parts/layout.tsx";
import { GroupList, GroupState } from "../parts/lists.tsx";
import { editLimits, pauseOrResume, rateText, seek } from "../proposals/group.ts";
import { linkTo } from "../route.ts";
import { Job } from "./job.tsx";
import type { ViewProps } from "./view.ts";

export function Groups({ params: { topic, group, job, state }, statusHistory }: ViewProps): JSX.Element {
  if (topic !== undefined && group !== undefined)
    return job === undefined ? (
      <Group topic={topic} name={group} state={state} />
    ) : (
      <Job group={{ topic, name: group }} id={job} />
    );
  return (
    <>
      <Heading
        title="Groups"
        note={statusHistory.value && counted(statusHistory.value.status.groups.count, "group")}
      />
      <GroupList />
    </>
  );
}

function Group({
  topic,
  name,
  state,
}: {
  topic: string;
  name: string;
  state: string | undefined;
}): JSX.Element {
  const loaded = useLoaded((mq) => mq.group(topic, name), [], REFRESH_MS);
  const { value } = loaded;
  const note = (
    <>
      A group of <a href={linkTo("topics", { topic })}>{topic}</a>{" "}
      {value && !loaded.error && <GroupState group={value} />}
    </>
  );
  return (
    <>
      <Heading title={name} note={note}>
        {value && (
          <>
            <Propose to={pauseOrResume(value)}>{value.paused ? "Resume" : "Pause"}</Propose>
            <Propose to={seek(value)}>Seek</Propose>
            <Propose to={editLimits(value)}>Edit limits</Propose>
          </>
        )}
      </Heading>
      <Answer of={loaded}>
        {(group) => (
          <>
            <Progress group={group} />
            <DeadLetters group={group} />
            <Jobs group={group} state={state} />
            <div class="pair">
              <Workers group={group} />
              <Settings group={group} />
            </div>
          </>
        )}
      </Answer>
    </>
  );
}

function Progress({ group }: { group: GroupInfo }): JSX.Element {
  const { oldestPendingAt, expired } = group;
  return (
    <>
      <Problem
        error={
          group.atRisk &&
          "The oldest pending message has used half its retention, and will expire even if nobody consumes it."
        }
      />
      {expired > 0 && (
        <Warning>
          {counted(expired, "message")} expired before this group had settled {expired === 1 ? "it" : "them"}.
          To prevent that, have the topic's policy keep unconsumed messages.
        </Warning>
      )}
      <Facts
        kind="figures"
        of={[
          ["Lag", whole(group.lag)],
          ["Leased", whole(group.leased)],
          ["Retrying", whole(group.retrying)],
          ["Dead", whole(group.dead)],
          ["Expired unsettled", whole(expired)],
          ["Filtered out", whole(group.filtered)],
          ["Oldest pending", oldestPendingAt === null ? "–" : fromNow(oldestPendingAt)],
        ]}
      />
    </>
  );
}

function Settings({ group }: { group: GroupInfo }): JSX.Element {
  const { backoff, timeout, maxLeased } = group;
  return (
    <Card title="Settings">
      <Facts
        of={[
          [
            "Jobs at once",
            `${maxLeased === null ? "No limit" : whole(maxLeased)}, and ${whole(group.perKey)} for each key`,
          ],
          ["Rate", rateText(group.rate)],
          ["Rate for each key", rateText(group.keyRate)],
          ["Timeout", timeout === null ? undefined : span(timeout)],
          ["Lease", span(group.lease)],
          ["Attempts", `At most ${whole(group.maxAttempts)}`],
          ["Backoff", `From ${span(backoff.initial)} to ${span(backoff.max)}`],
          ["Tags", group.tags.join(", ") || "Any"],
          ["Dead letters go to", group.deadLetterTopic],
        ]}
      />
    </Card>
  );
}
