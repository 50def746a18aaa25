/** The refusal of a broker that makes topics only on request. */
import { BrokerError, quote } from "../../runtime/errors.ts";
import { misspelt } from "../../runtime/nearest.ts";

/** If `name` looks like a misspelling of one of `existing`, the error names that one, also as `details.nearest`. */
export function topicNotMade(name: string, existing: Iterable<string>): BrokerError {
  const nearest = misspelt(name, existing);
  const check = nearest === undefined ? "check the name" : `use ${nearest} if you meant that`;
  return new BrokerError("topic_not_found", {
    problem: `There is no topic ${quote(name)}, and this broker makes topics only on request`,
    remedy: `${check}, or make it first with keelmq topics create or putTopic`,
    details: nearest === undefined ? {} : { nearest },
  });
}
