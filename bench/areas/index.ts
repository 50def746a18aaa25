import type { Row } from "../row.ts";

/** Every row, in the order in which they run and are shown. An area is a file here and a line below. */
export const ROWS: readonly Row[] = [
  (await import("./network.ts")).NETWORK_ROWS,
  (await import("./remoting.ts")).REMOTING_ROWS,
  (await import("./sqs.ts")).SQS_ROWS,
  (await import("./post.ts")).POST_ROWS,
  (await import("./store.ts")).STORE_ROWS,
  (await import("./jobs.ts")).JOBS_ROWS,
  (await import("./strain.ts")).STRAIN_ROWS,
  (await import("./retention.ts")).RETENTION_ROWS,
  (await import("./archive.ts")).ARCHIVE_ROWS,
  (await import("./executable.ts")).EXECUTABLE_ROWS,
  (await import("./steady.ts")).STEADY_ROWS,
  (await import("./recovery.ts")).RECOVERY_ROWS,
  (await import("./backlog.ts")).BACKLOG_ROWS,
  (await import("./job-backlog.ts")).JOB_BACKLOG_ROWS,
  (await import("./cluster.ts")).CLUSTER_ROWS,
  (await import("./cluster-healing.ts")).CLUSTER_HEALING_ROWS,
].flat();
