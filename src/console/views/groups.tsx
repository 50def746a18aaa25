import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { GroupInfo } from "../../client/index.ts";
import { counted, fromNow, span, whole } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { DeadLetters } from "../parts/dead-letters.tsx";
import { Confirm, type Proposal } from "../parts/forms.tsx";
import { Card, Facts, Heading, Problem } from "../parts/layout.tsx";
import { GroupList, GroupState } from "../parts/lists.tsx";
import { SeekDialog } from "../parts/seek-dialog.tsx";
import { linkTo } from "../route.ts";
import type { ViewProps } from "./view.ts";

export function Groups({ params: { topic, group }, statusHistory }: ViewProps): JSX.Element {
  if (topic !== undefined && group !== undefined) return <Group topic={topic} name={group} />;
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

function pauseOrResume({ topic, name, paused, lag, leased }: GroupInfo): Proposal {
  const waiting = counted(lag - leased, "waiting message");
  if (paused) {
    return {
      title: `Resume ${name}`,
      effect: `Deliveries start again, with ${waiting}.`,
      verb: "Resume",
      make: (mq) => mq.resume(topic, name).then(() => `Resumed ${name}`),
    };
  }
  return {
    title: `Pause ${name}`,
    effect: `Deliveries stop, which holds back ${waiting} and any sent later. Workers can still settle the ${whole(leased)} they hold. Retention goes on.`,
    verb: "Pause",
    make: (mq) => mq.pause(topic, name).then(() => `Paused ${name}`),
  };
}

function Group({ topic, name }: { topic: string; name: string }): JSX.Element {
  const { value: group, error } = useLoaded((mq) => mq.group(topic, name), [], REFRESH_MS);
  const [proposal, propose] = useState<Proposal | undefined>(undefined);
  const [isSeeking, setSeeking] = useState(false);
  const note = (
    <>
      A group of <a href={linkTo("topics", { topic })}>{topic}</a> {group && <GroupState group={group} />}
    </>
  );
  return (
    <>
      <Heading title={name} note={note}>
        {group && (
          <>
            <button type="button" onClick={() => propose(pauseOrResume(group))}>
              {group.paused ? "Resume" : "Pause"}
            </button>
            <button type="button" onClick={() => setSeeking(true)}>
              Seek
            </button>
          </>
        )}
      </Heading>
      <Problem error={error} />
      {group && <GroupDetails group={group} />}
      {group && isSeeking && <SeekDialog group={group} onClose={() => setSeeking(false)} />}
      {proposal && <Confirm proposal={proposal} onClose={() => propose(undefined)} />}
    </>
  );
}

function GroupDetails({ group }: { group: GroupInfo }): JSX.Element {
  const { oldestPendingAt, backoff } = group;
  return (
    <>
      <Problem
        error={
          group.atRisk &&
          "The oldest pending message has used half its retention, and will expire even if nobody consumes it."
        }
      />
      <Facts
        kind="figures"
        of={[
          ["Lag", whole(group.lag)],
          ["Leased", whole(group.leased)],
          ["Retrying", whole(group.retrying)],
          ["Dead", whole(group.dead)],
          ["Expired unsettled", whole(group.expired)],
          ["Filtered out", whole(group.filtered)],
          ["Oldest pending", oldestPendingAt === null ? "–" : fromNow(oldestPendingAt)],
        ]}
      />
      <DeadLetters group={group} />
      <Card title="Settings">
        <Facts
          of={[
            ["Lease", span(group.lease)],
            ["Attempts", `At most ${whole(group.maxAttempts)}`],
            ["Backoff", `From ${span(backoff.initial)} to ${span(backoff.max)}`],
            ["Tags", group.tags.join(", ") || "Any"],
          ]}
        />
      </Card>
    </>
  );
}
