import { Cluster } from "./cluster.tsx";
import { Disk } from "./disk.tsx";
import { Groups } from "./groups.tsx";
import { Log } from "./log.tsx";
import { Lookup } from "./lookup.tsx";
import { Overview } from "./overview.tsx";
import { Schedules } from "./schedules.tsx";
import { Topics } from "./topics.tsx";
import type { View } from "./view.ts";

/** In the order of the navigation. */
export const VIEWS: readonly View[] = [
  { path: "", title: "Overview", icon: "M2 11h4l2.5-7 3 12 2.5-5h4", View: Overview },
  { path: "topics", title: "Topics", icon: "M3 5h14M3 10h14M3 15h9", View: Topics },
  { path: "groups", title: "Groups", icon: "M2 10h6l4-5h5M8 10h9M8 10l4 5h5", View: Groups },
  {
    path: "schedules",
    title: "Schedules",
    icon: "M17 10a7 7 0 1 1-14 0 7 7 0 0 1 14 0zM10 6v4l3 2",
    View: Schedules,
  },
  { path: "find", title: "Find", icon: "M14 9A5 5 0 1 1 4 9a5 5 0 0 1 10 0zM13 13l4 4", View: Lookup },
  {
    path: "disk",
    title: "Disk",
    icon: "M4 5c0-3 12-3 12 0v10c0 3-12 3-12 0zM4 5c0 3 12 3 12 0M4 10c0 3 12 3 12 0",
    View: Disk,
  },
  { path: "log", title: "Log", icon: "M2.5 6h15v8h-15zM7.5 6v8M12.5 6v8", View: Log },
  {
    path: "cluster",
    title: "Cluster",
    icon: "M7.5 2.5h5v5h-5zM2 12.5h5v5H2zM13 12.5h5v5h-5zM8.5 7.5l-3 5M11.5 7.5l3 5M7 15h6",
    View: Cluster,
  },
];
