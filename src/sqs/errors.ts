/** SQS's errors. Each has a name, by which SDKs pick an exception class, and an older code, which programs compare. */
import { BrokerError, type ErrorCode } from "../runtime/errors.ts";

const PREFIX = "AWS.SimpleQueueService.";

/** The status of each, and its code if that is not its name. */
const ERRORS = {
  QueueDoesNotExist: [400, `${PREFIX}NonExistentQueue`],
  QueueNameExists: [400, "QueueAlreadyExists"],
  QueueDeletedRecently: [400, `${PREFIX}QueueDeletedRecently`],
  InvalidParameterValueException: [400, "InvalidParameterValue"],
  MissingRequiredParameterException: [400, "MissingParameter"],
  InvalidAttributeName: [400],
  InvalidAttributeValue: [400],
  InvalidMessageContents: [400],
  ReceiptHandleIsInvalid: [404],
  EmptyBatchRequest: [400, `${PREFIX}EmptyBatchRequest`],
  TooManyEntriesInBatchRequest: [400, `${PREFIX}TooManyEntriesInBatchRequest`],
  BatchEntryIdsNotDistinct: [400, `${PREFIX}BatchEntryIdsNotDistinct`],
  InvalidBatchEntryId: [400, `${PREFIX}InvalidBatchEntryId`],
  BatchRequestTooLong: [400, `${PREFIX}BatchRequestTooLong`],
  MessageNotInflight: [400, `${PREFIX}MessageNotInflight`],
  UnsupportedOperation: [400, `${PREFIX}UnsupportedOperation`],
  PurgeQueueInProgress: [403, `${PREFIX}PurgeQueueInProgress`],
  OverLimit: [403],
  RequestThrottled: [403],
  ResourceNotFoundException: [404],
  InvalidAction: [400],
  UnknownOperationException: [404],
  SerializationException: [400, "MalformedInput"],
  MalformedQueryString: [400],
  RequestEntityTooLarge: [413],
  RequestTimeout: [400],
  MissingAuthenticationToken: [403],
  IncompleteSignature: [403],
  InvalidClientTokenId: [403],
  SignatureDoesNotMatch: [403],
  AccessDenied: [403],
  InternalFailure: [500],
  ServiceUnavailable: [503],
} as const satisfies Record<string, readonly [status: number, code?: string]>;

export type SqsErrorName = keyof typeof ERRORS;

export class SqsError extends Error {
  override readonly name: string = "SqsError";
  readonly errorName: SqsErrorName;
  readonly code: string;
  readonly status: number;
  readonly isSenderFault: boolean;

  constructor(name: SqsErrorName, message: string, options?: ErrorOptions) {
    super(message, options);
    const [status, code = name]: readonly [number, string?] = ERRORS[name];
    this.errorName = name;
    this.code = code;
    this.status = status;
    this.isSenderFault = status < 500;
  }
}

const NAME_BY_CODE: Partial<Record<ErrorCode, SqsErrorName>> = {
  topic_not_found: "QueueDoesNotExist",
  group_not_found: "QueueDoesNotExist",
  invalid_receipt: "ReceiptHandleIsInvalid",
  forbidden: "AccessDenied",
  overloaded: "RequestThrottled",
  outcome_unknown: "ServiceUnavailable",
  // Between the brokers of a cluster these are no fault of the caller's, and its SDK should try again.
  unauthorized: "ServiceUnavailable",
  wrong_cluster: "ServiceUnavailable",
  epoch_changed: "ServiceUnavailable",
  store_locked: "ServiceUnavailable",
  timed_out: "ServiceUnavailable",
};

/** A failure that nobody expected keeps its text from the caller, and becomes the `cause`, for the log. */
export function sqsErrorOf(error: unknown): SqsError {
  if (error instanceof SqsError) return error;
  if (error instanceof BrokerError) {
    const name = nameOf(error);
    // The broker's own words suggest other topics, which this caller may have no right to know of.
    const text = name === "QueueDoesNotExist" ? "The specified queue does not exist." : error.message;
    return new SqsError(name, text, { cause: error });
  }
  const message = "The broker failed in a way that it did not expect; see its log for the cause";
  return new SqsError("InternalFailure", message, { cause: error });
}

function nameOf({ code, status, retryable }: BrokerError): SqsErrorName {
  const serverFault = retryable ? "ServiceUnavailable" : "InternalFailure";
  return NAME_BY_CODE[code] ?? (status < 500 ? "InvalidParameterValueException" : serverFault);
}
