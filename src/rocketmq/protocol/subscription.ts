import { quote } from "../../runtime/errors.ts";
import { RESPONSE, Refusal } from "./codes.ts";
import type { Subscription } from "./members.ts";

export type Filter = Pick<Subscription, "subString" | "expressionType" | "classFilterMode">;

/**
 * Undefined lets every message through. Tags are hashed here, because the hashes that Go's client sends can be
 * wrong.
 */
export function tagsOf({ subString, expressionType, classFilterMode }: Filter): string[] | undefined {
  if (classFilterMode || (expressionType !== "TAG" && expressionType !== "")) {
    const what = classFilterMode ? "A class filter" : `A filter of the type ${quote(expressionType)}`;
    throw new Refusal(RESPONSE.error, `${what} is not supported by keelmq; subscribe by tags`);
  }
  if (subString === "*" || subString === "") return undefined;
  const tags = subString
    .split("||")
    .map((tag) => tag.trim())
    .filter(Boolean);
  return tags.length > 0 ? tags : undefined;
}
