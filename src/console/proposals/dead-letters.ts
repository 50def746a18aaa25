/** "All" means those that were dead when the question was asked, so they are named one by one. */
import { LIMITS } from "../../api/limits.ts";
import type { Keelmq } from "../../client/index.ts";
import { counted } from "../format.ts";
import type { Proposal } from "../parts/confirm.tsx";
import type { GroupName } from "./group.ts";

async function deadIds(mq: Keelmq, { topic, name }: GroupName): Promise<string[]> {
  const ids: string[] = [];
  let cursor: string | undefined;
  do {
    const page = await mq.listJobs(topic, name, { state: "dead", cursor, limit: LIMITS.pageMessages });
    ids.push(...page.jobs.map(({ id }) => id));
    cursor = page.cursor;
  } while (cursor !== undefined);
  return ids;
}

/** Gives how many were acted on, in words. */
async function inPages(ids: readonly string[], act: (ids: string[]) => Promise<number>): Promise<string> {
  let count = 0;
  for (let at = 0; at < ids.length; at += LIMITS.pageMessages)
    count += await act(ids.slice(at, at + LIMITS.pageMessages));
  return counted(count, "message");
}

export async function redriveNow(
  mq: Keelmq,
  { topic, name }: GroupName,
  all: readonly string[],
): Promise<string> {
  return `Redrove ${await inPages(all, async (ids) => (await mq.redrive(topic, name, { ids })).redriven)}`;
}

/** The dead letter with this id or, with none, all that there are now. */
async function chosen(
  mq: Keelmq,
  group: GroupName,
  id?: string,
): Promise<{ ids: string[]; subject: string; detail: string }> {
  if (id !== undefined) return { ids: [id], subject: `The dead letter ${id}`, detail: "" };
  const ids = await deadIds(mq, group);
  return {
    ids,
    subject: counted(ids.length, "dead letter"),
    detail: "Others that die while this is open stay.",
  };
}

export function redrive(group: GroupName, id?: string): Proposal {
  return {
    title: "Redrive",
    verb: "Redrive",
    async plan(mq) {
      const { ids, subject, detail } = await chosen(mq, group, id);
      return {
        effect: `${subject} will be delivered to ${group.topic} / ${group.name} again, from attempt 1.`,
        detail,
        make: (mq) => redriveNow(mq, group, ids),
      };
    },
  };
}

export function discard(group: GroupName, id?: string): Proposal {
  const { topic, name } = group;
  return {
    title: "Discard",
    verb: "Discard",
    async plan(mq) {
      const { ids: all, subject, detail } = await chosen(mq, group, id);
      return {
        effect: `${subject} will be dropped from ${topic} / ${name}.`,
        detail: `This cannot be undone. ${detail}`,
        destroys: true,
        make: async (mq) =>
          `Discarded ${await inPages(all, async (ids) => (await mq.discard(topic, name, { ids })).discarded)}`,
      };
    },
  };
}
