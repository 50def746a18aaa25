export { BrokerError, type ErrorCode, type ErrorDetails } from "../runtime/errors.ts";
export { connect } from "./connect.ts";
export { isRepeat } from "./repeats.ts";
export type { ConnectOptions } from "./transport.ts";
export type * from "./types.ts";
export { RetryAfter, Unrecoverable } from "./verdicts.ts";
