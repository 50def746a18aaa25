/**
 * The table of operations. Routing in a cluster, a token's restriction, the HTTP routes and the client all read it,
 * so a method with no row here is closed to everyone.
 */
import type { Keelmq } from "./types.ts";

/** What a caller must be allowed to do. `consume` includes `read`, and `admin` all. `none` is open to everyone. */
export type Right = "send" | "read" | "consume" | "monitor" | "admin" | "none";

/**
 * What an operation touches. That decides which shards get it, and whether a token for only some topics may call it.
 * - `topic`: only the topic that is its first argument.
 * - `id`: only the message whose id is its first argument.
 * - `list`: every topic, in a list that can be filtered.
 * - `broker`: the broker or cluster as a whole.
 * - `none`: no stored data.
 */
export type Scope = "topic" | "id" | "list" | "broker" | "none";

interface Traits {
  /** Whether it creates its topic if that is missing. With `auto`, it does so unless `autoCreateTopics` is off. */
  readonly makesTopic?: "always" | "auto";
  /** Whether it acts on every group of its topic, and so is closed to a token for only some groups. */
  readonly touchesAllGroups?: true;
  /** Whether it can lose messages although it needs no `admin`. See `isAudited`. */
  readonly isDestructive?: true;
  /** Whether a ticket in the URL can stand in for a token. */
  readonly takesTicket?: true;
  /** How the argument that follows the path's parameters travels, if there is one. */
  readonly input?: "query" | "json" | "bytes";
  /** Whether the method resolves to nothing. Over HTTP the answer is then `{}`. */
  readonly isVoid?: true;
  /** If the method resolves to an array: the member of the HTTP answer that holds it. */
  readonly listIn?: string;
  /** Whether the client's method is written by hand, because it does more than pass JSON to and fro. */
  readonly isCustom?: true;
}

export interface Operation extends Traits {
  readonly scope: Scope;
  readonly right: Right;
  readonly method: "GET" | "POST" | "PUT" | "DELETE";
  /** Its parameters, in braces, are the method's first arguments, in the same order. */
  readonly path: string;
}

/** Every method of `Keelmq` but those that run in the caller's own process. */
export type OperationName = Exclude<keyof Keelmq, "consume" | "jobs" | "events" | "close" | symbol>;

export type ResultOf<Name extends OperationName> = Awaited<ReturnType<Keelmq[Name]>>;

/** Makes the compiler check each row against its method's result. */
type RowFor<Result> = Operation &
  (Result extends unknown[] ? { listIn: string } : Result extends object ? unknown : { isVoid: true });

/** The guard finds the topic or the id in the path, so the path of such an operation must name it. */
type PathFor<S extends Scope> = S extends "topic" | "id" ? `${string}/{${S}}${string}` : string;

function row<S extends Scope, Path extends PathFor<S>, const T extends Traits = Record<never, never>>(
  scope: S,
  right: Right,
  method: Operation["method"],
  path: Path,
  traits?: T,
): Omit<Operation, keyof Traits> & { scope: S; path: Path } & NoInfer<T> {
  return { scope, right, method, path, ...(traits as T) };
}

const TOPIC = "/v1/topics/{topic}";
const GROUP = `${TOPIC}/groups/{group}`;
const JOB = `${GROUP}/jobs/{id}`;
const SCHEDULE = `${TOPIC}/schedules/{name}`;
const SHARD = "/v1/cluster/shards/{shard}";
const BATCH = { makesTopic: "auto", input: "json", listIn: "results", isCustom: true } as const;
const SHARD_CHANGE = { input: "json", isVoid: true, isCustom: true } as const;

export const OPERATIONS = {
  send: row("topic", "send", "POST", `${TOPIC}/messages`, {
    makesTopic: "auto",
    input: "bytes",
    isCustom: true,
  }),
  sendBatch: row("topic", "send", "POST", `${TOPIC}/batch`, BATCH),
  sendEach: row("topic", "send", "POST", `${TOPIC}/each`, BATCH),
  read: row("topic", "read", "GET", `${TOPIC}/queues/{queue}/messages`, {
    input: "query",
    isCustom: true,
  }),
  find: row("topic", "read", "GET", `${TOPIC}/messages`, { input: "query", isCustom: true }),
  get: row("id", "read", "GET", "/v1/messages/{id}", { isCustom: true }),

  delayed: row("topic", "read", "GET", `${TOPIC}/delayed`, { input: "query", isCustom: true }),
  cancel: row("id", "send", "DELETE", "/v1/messages/{id}", { isVoid: true, isDestructive: true }),
  transactions: row("list", "send", "GET", "/v1/transactions", { listIn: "transactions" }),
  commit: row("id", "send", "POST", "/v1/transactions/{id}/commit"),
  rollback: row("id", "send", "POST", "/v1/transactions/{id}/rollback", {
    isVoid: true,
    isDestructive: true,
  }),

  groups: row("list", "read", "GET", "/v1/groups", { input: "query", listIn: "groups", isCustom: true }),
  group: row("topic", "read", "GET", GROUP),
  putGroup: row("topic", "consume", "PUT", GROUP, { makesTopic: "auto", input: "json", isDestructive: true }),
  deleteGroup: row("topic", "admin", "DELETE", GROUP, { isVoid: true }),
  seek: row("topic", "admin", "POST", `${GROUP}/seek`, { input: "json" }),
  pause: row("topic", "admin", "POST", `${GROUP}/pause`),
  resume: row("topic", "admin", "POST", `${GROUP}/resume`),
  receive: row("topic", "consume", "POST", `${GROUP}/receive`, {
    makesTopic: "auto",
    input: "json",
    isCustom: true,
  }),
  settle: row("topic", "consume", "POST", `${GROUP}/settle`, { input: "json", isCustom: true }),
  dead: row("topic", "read", "GET", `${GROUP}/dead`, { input: "query", isCustom: true }),
  redrive: row("topic", "admin", "POST", `${GROUP}/redrive`, { input: "json" }),
  discard: row("topic", "admin", "POST", `${GROUP}/discard`, { input: "json" }),

  job: row("topic", "read", "GET", JOB, { input: "query", isCustom: true }),
  listJobs: row("topic", "read", "GET", `${GROUP}/jobs`, { input: "query" }),
  promote: row("topic", "admin", "POST", `${JOB}/promote`),
  removeJob: row("topic", "admin", "DELETE", JOB, { isVoid: true }),
  workers: row("topic", "read", "GET", `${GROUP}/workers`, { listIn: "workers" }),

  schedules: row("list", "read", "GET", "/v1/schedules", { input: "query", listIn: "schedules" }),
  schedule: row("topic", "read", "GET", SCHEDULE),
  putSchedule: row("topic", "send", "PUT", SCHEDULE, {
    makesTopic: "auto",
    input: "json",
    isDestructive: true,
    isCustom: true,
  }),
  deleteSchedule: row("topic", "send", "DELETE", SCHEDULE, { isVoid: true, isDestructive: true }),

  topics: row("list", "read", "GET", "/v1/topics", { input: "query", listIn: "topics" }),
  topic: row("topic", "read", "GET", TOPIC),
  putTopic: row("topic", "admin", "PUT", TOPIC, { makesTopic: "always", input: "json" }),
  purge: row("topic", "admin", "POST", `${TOPIC}/purge`, { input: "json", touchesAllGroups: true }),
  erase: row("topic", "admin", "POST", `${TOPIC}/erase`, { input: "json", touchesAllGroups: true }),
  deleteTopic: row("topic", "admin", "DELETE", TOPIC, {
    isVoid: true,
    isCustom: true,
    touchesAllGroups: true,
  }),

  clean: row("broker", "admin", "POST", "/v1/admin/clean", { isCustom: true }),
  status: row("broker", "monitor", "GET", "/v1/status"),
  health: row("broker", "none", "GET", "/healthz"),
  cluster: row("broker", "admin", "GET", "/v1/cluster"),
  clusterGroups: row("broker", "admin", "GET", "/v1/cluster/groups", { listIn: "groups" }),
  configure: row("broker", "admin", "POST", "/v1/cluster/settings", { input: "json", isVoid: true }),
  electPreferred: row("broker", "admin", "POST", "/v1/cluster/elect", { isVoid: true }),
  reassign: row("broker", "admin", "POST", `${SHARD}/reassign`, SHARD_CHANGE),
  drain: row("broker", "admin", "POST", "/v1/cluster/brokers/{broker}/drain", {
    input: "json",
    isVoid: true,
  }),
  forceLeader: row("broker", "admin", "POST", `${SHARD}/force`, SHARD_CHANGE),
} satisfies { [Name in OperationName]: RowFor<ResultOf<Name>> };

/** All that HTTP serves: the operations, and the routes that have no method of their own. */
export const ENDPOINTS = {
  ...OPERATIONS,
  topicGroups: row("topic", "read", "GET", `${TOPIC}/groups`, { input: "query", listIn: "groups" }),
  events: row("topic", "read", "GET", `${TOPIC}/events`, { input: "query", takesTicket: true }),
  eventsTicket: row("topic", "read", "POST", `${TOPIC}/events/ticket`, { input: "json" }),
  messageBody: row("id", "read", "GET", "/v1/messages/{id}/body"),
  logExtent: row("broker", "admin", "GET", "/v1/admin/log", { input: "query" }),
  logRange: row("broker", "admin", "GET", "/v1/admin/log/range", { input: "query" }),
  archiveRange: row("broker", "admin", "GET", "/v1/admin/log/archive", { input: "query" }),
  metrics: row("broker", "monitor", "GET", "/metrics"),
  openApi: row("none", "read", "GET", "/openapi.json"),
  console: row("none", "none", "GET", "/"),
};

export type EndpointName = keyof typeof ENDPOINTS;

/** Whether the log says who called it: every change that needs `admin`, and whatever else is destructive. */
export function isAudited({ right, method, isDestructive }: Operation): boolean {
  return isDestructive ?? (right === "admin" && method !== "GET");
}

/** The names of the operations whose rows match `Pattern`. */
export type OperationsWith<Pattern> = {
  [Name in keyof typeof OPERATIONS]: (typeof OPERATIONS)[Name] extends Pattern ? Name : never;
}[keyof typeof OPERATIONS & OperationName];

/** Makes one function for each operation, by `make`, and leaves out those for which that gives none. */
export function methodsFrom<Names extends OperationName>(
  make: (name: OperationName, operation: Operation) => ((...args: never[]) => Promise<unknown>) | undefined,
): Pick<Keelmq, Names> {
  const methods = Object.entries(OPERATIONS).map(([name, row]) => [name, make(name as OperationName, row)]);
  return Object.fromEntries(methods.filter(([, method]) => method));
}
