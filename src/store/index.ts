/** `keelmq/store`: the mapped files and the log, for those who want no broker over them. */
export { BrokerError, type ErrorCode } from "../runtime/errors.ts";
export { Draft } from "./format/encoder.ts";
export type { StoredRecord } from "./format/record.ts";
export { MappedFile, type MappedFileOptions, type Slice } from "./mapped/mapped-file.ts";
export { type Expiry, MappedFileQueue } from "./mapped/mapped-file-queue.ts";
export { Store, type StoreOptions } from "./store.ts";
