export type QueueRight = "send" | "read" | "consume" | "admin";

/** What an action may know of its request, beside the input. */
export interface Call {
  /** What queue URLs start with, as `scheme://host`. */
  readonly origin: string;
  readonly region: string;
  /** The last segment of the request's path. Query has already put it into a missing `QueueUrl`. */
  readonly pathQueue: string | undefined;
  /** The access key's id, if the broker has keys. */
  readonly senderId: string | undefined;
  readonly traceHeader: string | undefined;
  /** Aborts when the caller hangs up, its key is revoked, or the server stops. Made on first use, so read it only to wait. */
  readonly signal: AbortSignal;
  /** Throws `AccessDenied`, which the server logs. */
  authorize(right: QueueRight, topic: string): void;
  may(right: QueueRight, topic: string): boolean;
  /** Logs a destructive act. */
  audit(input: object): void;
}
