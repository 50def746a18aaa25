/** Any word of a line may be a token in the wrong place, so no message here quotes one. */
import * as v from "valibot";
import { isName } from "../api/names.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { Grant, type GrantedRight, RIGHTS } from "./grant.ts";

/** RFC 6750's characters, which a header carries unchanged. */
const TOKEN = /^[\w.~+/-]+=*$/;
const TOKEN_REMEDY = "use only A-Z a-z 0-9 - . _ ~ + / and a final =, as `openssl rand -hex 24` does";

export const tokenText = v.pipe(
  v.string("it must be a string"),
  v.trim(),
  v.regex(TOKEN, `it is empty or has a character that a token cannot; ${TOKEN_REMEDY}`),
);

/** Each token of a file with what it allows. A line is `TOKEN [rights] [topics]`. */
export function parseTokenFile(text: string, file: string): Map<string, Grant> {
  const grants = new Map<string, Grant>();
  for (const [index, line] of text.split(/\r\n|\r|\n/).entries()) {
    const refuse = (problem: string, remedy: string): BrokerError =>
      new BrokerError("invalid_setting", {
        problem: `Line ${index + 1} of the token file ${quote(file)} ${problem}`,
        remedy,
      });
    if (line.includes("\0")) throw refuse("is not UTF-8, and may be UTF-16", "save the file as UTF-8");
    const [token, ...words] = line
      .replace(/(^|\s)#.*/s, "")
      .trim()
      .split(/\s+/);
    if (!token) continue;
    if (!TOKEN.test(token)) throw refuse("starts with a word that cannot be a token", TOKEN_REMEDY);
    // Else a line that lost its token would let in anyone who presents the word "admin".
    if (isRight(token.toLowerCase())) throw refuse("starts with a right", "put the token first");
    if (grants.has(token)) throw refuse("repeats an earlier token", "give each token one line");

    const [rightList, ...topicLists] = words.join(" ").replace(/ ?, ?/g, ",").split(" ");
    const rights = rightList ? rightList.toLowerCase().split(",") : RIGHTS;
    if (!rights.every(isRight)) {
      throw refuse(
        "has an unknown right after its token",
        "write TOKEN RIGHTS TOPICS, with rights from send, consume and admin joined by commas",
      );
    }
    if (topicLists.length > 1 || isRight(topicLists[0]?.toLowerCase() ?? "")) {
      throw refuse(
        "has a space where a comma may be meant",
        "write it like TOKEN send,consume orders,logs-*; for a topic named like a right, add a comma after it",
      );
    }
    const topics = topicLists[0]?.replace(/,$/, "").split(",");
    if (topics && !topics.every((topic) => topic === "*" || isName(topic.replace(/\*$/, "")))) {
      throw refuse("has a topic that cannot be one", "use A-Z a-z 0-9 _ - and, only at the end, a *");
    }
    grants.set(token, new Grant(rights, topics));
  }
  if (grants.size > 0) return grants;
  throw new BrokerError("invalid_setting", {
    problem: `The token file ${quote(file)} holds no token`,
    remedy: "add a line with one, such as the output of `openssl rand -hex 24`",
  });
}

function isRight(word: string): word is GrantedRight {
  return (RIGHTS as readonly string[]).includes(word);
}
