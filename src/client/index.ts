export { BrokerError, type ErrorCode, type ErrorDetails } from "../runtime/errors.ts";
export { connect } from "./connect.ts";
export type { ConnectOptions } from "./transport.ts";
export type * from "./types.ts";
