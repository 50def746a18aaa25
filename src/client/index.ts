export { isRepeat } from "../api/repeats.ts";
export type * from "../api/types.ts";
export { Postpone, RetryAfter, Unrecoverable } from "../api/verdicts.ts";
export { BrokerError, type ErrorCode, type ErrorDetails } from "../runtime/errors.ts";
export { connect } from "./connect.ts";
export type { ConnectOptions } from "./transport.ts";
