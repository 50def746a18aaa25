import { LIMITS } from "../../api/limits.ts";
import type { Found, Keelmq, Message, TopicInfo, TopicOptions } from "../../client/index.ts";
import { quote } from "../../runtime/errors.ts";
import { formatDuration, formatSize, parseDuration, parseSize } from "../../runtime/units.ts";
import { counted, fromNow, joined } from "../format.ts";
import type { Proposal } from "../parts/confirm.tsx";
import { durationIn, withUnit } from "../parts/forms.tsx";
import { amendRoute } from "../route.ts";
import { arrivedSince, watchArrivals } from "./arrivals.ts";
import { editsOf, type Setting } from "./edits.ts";

const AS_THE_STORE = "as the store";
const ERASURE =
  "The bytes leave the disk at the next clean. Older backups still have them. This cannot be undone.";

function policyFields({
  retention,
  keepUnconsumed,
  maxSize,
  whenFull,
  compact,
}: TopicInfo): Record<string, Setting> {
  const isTrue = (text: string): boolean => text === "true";
  return {
    retention: {
      label: "Retention",
      initial: typeof retention === "number" ? formatDuration(retention) : (retention ?? ""),
      placeholder: AS_THE_STORE,
      read: (text, name) => durationIn(name, text, "12h, 30d or forever"),
    },
    keepUnconsumed: {
      label: "Unconsumed messages",
      initial: `${keepUnconsumed ?? ""}`,
      choices: { "": AS_THE_STORE, true: "stay until settled", false: "expire" },
      read: isTrue,
    },
    maxSize: {
      label: "Largest size",
      initial: maxSize ? formatSize(maxSize) : "",
      placeholder: "no limit",
      read: (text, name) => withUnit(name, text, "500MiB or 2GiB"),
    },
    whenFull: {
      label: "When full",
      initial: whenFull ?? "",
      choices: { "": AS_THE_STORE, refuse: "refuse sends", "drop-oldest": "drop the oldest" },
      read: String,
    },
    compact: {
      label: "Compaction",
      initial: `${compact}`,
      choices: { false: "off", true: "keep each order key's newest" },
      read: isTrue,
    },
  };
}

/** Warns of each new bound that the topic is past already. */
async function alreadyPast(
  mq: Keelmq,
  topic: TopicInfo,
  { retention, maxSize }: TopicOptions,
): Promise<string[]> {
  const warnings: string[] = [];
  if (maxSize != null && parseSize(maxSize, "maxSize") < topic.bytes)
    warnings.push(`It has ${formatSize(topic.bytes)}, which is over that size already.`);
  if (retention != null && !/^forever$/i.test(`${retention}`)) {
    const [oldest] = (await mq.find(topic.name, { limit: 1 })).messages;
    if (oldest && oldest.storedAt < Date.now() - parseDuration(retention, "retention"))
      warnings.push(
        `It has messages that are older than that already. The oldest was stored ${fromNow(oldest.storedAt)}.`,
      );
  }
  return warnings;
}

export function editPolicy(topic: TopicInfo): Proposal {
  const { name } = topic;
  const fields = policyFields(topic);
  return {
    title: `Policy of ${name}`,
    verb: "Save",
    form: { fields, button: "Review" },
    async plan(mq, values) {
      const { options, text } = editsOf<TopicOptions>(fields, values);
      const now = await mq.topic(name);
      const { messages } = now;
      return {
        effect: joined("\n", [text, ...(await alreadyPast(mq, now, options))]),
        detail: `This also applies to the ${counted(messages, "message")} that it has. Any that the new policy does not keep go within a minute, for good.`,
        destroys: messages > 0,
        async make(mq) {
          // A put would make the topic again, if it has been deleted meanwhile.
          await mq.topic(name);
          await mq.putTopic(name, options);
          return `Changed the policy of ${name}`;
        },
      };
    },
  };
}

export function purge(name: string): Proposal {
  return {
    title: `Purge ${name}`,
    verb: "Purge",
    async plan(mq) {
      const checkArrivals = await watchArrivals(mq, name);
      const { purged: maxPurged } = await mq.purge(name, { dryRun: true });
      return {
        effect: `${counted(maxPurged, "message")} will be removed from ${name}.`,
        detail:
          "That includes the delayed, the running and the dead. Groups and settings stay. This cannot be undone.",
        destroys: true,
        async make(mq, mayGrow) {
          if (!mayGrow) await checkArrivals();
          return `Purged ${counted((await mq.purge(name, mayGrow ? {} : { maxPurged })).purged, "message")}`;
        },
      };
    },
  };
}

/** By key and not by the ids that were found, since messages that have expired can still be on disk. */
export function eraseByKey(name: string): Proposal {
  return {
    title: `Erase from ${name}`,
    verb: "Erase",
    form: {
      fields: {
        by: { label: "Erase by", initial: "key", choices: { key: "key", orderKey: "order key" } },
        value: { label: "Value", required: true },
      },
      button: "Count",
    },
    async plan(mq, { by = "key", value = "" }) {
      const selection = by === "key" ? { key: value.trim() } : { orderKey: value };
      const newest = (limit: number): Promise<Found> =>
        mq.find(name, { ...selection, order: "newest", limit });
      const { messages, cursor } = await newest(LIMITS.pageMessages);
      const found = `${cursor ? "more than " : ""}${counted(messages.length, "message")}`;
      return {
        effect: `Every message with the ${by === "key" ? "key" : "order key"} ${quote(value)} will be erased: ${found} now.`,
        detail: `So will any with it that cannot be listed, such as one that has expired. ${ERASURE}`,
        destroys: true,
        async make(mq, mayGrow) {
          const [latest] = mayGrow ? [] : (await newest(1)).messages;
          if (latest && !messages.some(({ id }) => id === latest.id)) throw arrivedSince();
          return `Erased ${counted((await mq.erase(name, selection)).erased, "message")}`;
        },
      };
    },
  };
}

export function eraseOne({ id, topic }: Message): Proposal {
  return {
    title: "Erase a message",
    verb: "Erase",
    plan: () => ({
      effect: `The message ${id} will be erased from ${topic}, for every group.`,
      detail: ERASURE,
      destroys: true,
      async make(mq) {
        const { erased } = await mq.erase(topic, { ids: [id] });
        amendRoute({ message: undefined });
        return `Erased ${counted(erased, "message")}`;
      },
    }),
  };
}
