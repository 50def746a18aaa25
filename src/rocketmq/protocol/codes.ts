/** RocketMQ's request and response codes, and how keelmq's errors are said in them. */
import { BrokerError, type ErrorCode } from "../../runtime/errors.ts";

export const REQUEST = {
  send: 10,
  pull: 11,
  queryByKey: 12,
  queryOffset: 14,
  updateOffset: 15,
  putTopic: 17,
  allTopicSettings: 21,
  runtimeInfo: 28,
  offsetAtTime: 29,
  maxOffset: 30,
  minOffset: 31,
  earliestTime: 32,
  viewMessage: 33,
  heartbeat: 34,
  unregister: 35,
  sendBack: 36,
  endTransaction: 37,
  consumerIds: 38,
  checkTransaction: 39,
  consumersChanged: 40,
  lock: 41,
  unlock: 42,
  checkClient: 46,
  route: 105,
  clusterInfo: 106,
  allGroupSettings: 201,
  topicStats: 202,
  consumerConnections: 203,
  producerConnections: 204,
  allTopics: 206,
  deleteGroup: 207,
  consumeStats: 208,
  deleteTopic: 215,
  deleteRoute: 216,
  resetClientOffsets: 220,
  resetOffsets: 222,
  groupsOfTopic: 300,
  systemTopics: 304,
  sendShort: 310,
  traffic: 315,
  sendBatch: 320,
  allProducers: 328,
  topicSettings: 351,
  groupSettings: 352,
  litePull: 361,
} as const;

export const RESPONSE = {
  success: 0,
  error: 1,
  busy: 2,
  notSupported: 3,
  illegalMessage: 13,
  notAvailable: 14,
  noPermission: 16,
  noTopic: 17,
  nothingNew: 19,
  askAgain: 20,
  offsetMoved: 21,
  notFound: 22,
  badSubscription: 23,
  noSubscription: 24,
  oldSubscription: 25,
  noGroup: 26,
  groupOffline: 206,
} as const;

/** The serial number of release 5.0.0. */
export const FIRST_VERSION_5 = 413;

const NOT_OFFERED: readonly (readonly [name: string, ...codes: number[]])[] = [
  ["Pop consumption", 200050, 200051, 200052, 200053, 200054, 200055, 200151, 401, 402],
  ["Assignment of queues by the broker, which pop consumption uses,", 400],
  ["Request and reply", 324, 325],
  ["Recalling a message", 370],
  ["A class filter", 301, 302],
  ["A static topic", 513],
  ["Reading or changing RocketMQ's settings", 25, 26, 318, 319],
  ["The name server's key-value table", 100, 101, 102, 219],
  ["Changing a subscription group's settings", 200, 225, 353],
  ["Asking a consumer through the broker", 223, 307, 309],
  ["Managing accounts", 50, 51, 52, 53, 54, 3001, 3002, 3003, 3004, 3005, 3006, 3007, 3008, 3009, 3010],
  ["Serving as the name server of RocketMQ's brokers", 103, 104, 322, 904],
];

/** An answer other than success, with RocketMQ's code for it. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  readonly code: number;

  constructor(code: number, remark: string) {
    super(remark);
    this.code = code;
  }
}

export function notSupported(code: number): Refusal {
  const name = NOT_OFFERED.find((row) => row.includes(code))?.[0] ?? "This request";
  return new Refusal(RESPONSE.notSupported, `${name} is not supported by keelmq (request code ${code})`);
}

const CODE_OF_ERROR: Partial<Record<ErrorCode, number>> = {
  too_large: RESPONSE.illegalMessage,
  overloaded: RESPONSE.busy,
  forbidden: RESPONSE.noPermission,
  unauthorized: RESPONSE.noPermission,
  topic_not_found: RESPONSE.noTopic,
  group_not_found: RESPONSE.noGroup,
  unreachable: RESPONSE.notAvailable,
};

/** Undefined for a failure that keelmq does not expect. */
export function responseCodeOf(error: unknown): number | undefined {
  if (error instanceof Refusal) return error.code;
  if (!(error instanceof BrokerError)) return undefined;
  if (error.details.about === "message") return RESPONSE.illegalMessage;
  return CODE_OF_ERROR[error.code] ?? (error.retryable ? RESPONSE.notAvailable : RESPONSE.error);
}
