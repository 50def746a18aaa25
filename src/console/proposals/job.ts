import type { Proposal } from "../parts/confirm.tsx";
import type { GroupName } from "./group.ts";

export function promote({ topic, name }: GroupName, id: string): Proposal {
  return {
    title: "Promote a job",
    verb: "Promote",
    async plan(mq) {
      const { offset } = await mq.get(id);
      return {
        effect: `The job ${id} falls due now.`,
        detail:
          offset < 0
            ? `It joins its queue, and so falls due for every group of ${topic}.`
            : `This holds for ${name} alone.`,
        make: (mq) => mq.promote(topic, name, id).then(() => `Promoted ${id}`),
      };
    },
  };
}

export function remove({ topic, name }: GroupName, id: string): Proposal {
  return {
    title: "Remove a job",
    verb: "Remove",
    plan: () => ({
      effect: `The job ${id} is taken from ${topic} / ${name}.`,
      detail: "If it is running, its worker is told to stop. Other groups keep it. This cannot be undone.",
      destroys: true,
      make: (mq) => mq.removeJob(topic, name, id).then(() => `Removed ${id}`),
    }),
  };
}
