import type { ClusterInfo } from "../../client/index.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";

/** A cluster's status pictures the first shard whose leader answers, and only such a shard has a lag. */
export function useLogTitle(): string {
  const { value } = useLoaded(
    async (mq, last: ClusterInfo | undefined) => (last?.zookeeper === "none" ? last : mq.cluster()),
    [],
    REFRESH_MS,
  );
  const shown = value?.zookeeper === "none" ? undefined : value?.shards.find(({ lag }) => lag);
  return shown ? `Commit log of shard ${shown.id}` : "Commit log";
}
