export { markIfResent } from "../broker/sending/request-keys.ts";
