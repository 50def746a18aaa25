export { SendMerger as Outbox } from "./send-merger.ts";
