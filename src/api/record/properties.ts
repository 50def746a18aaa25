/** A record's properties: `name 0x01 value 0x02`, repeated, with nothing escaped. */
export type Properties = ReadonlyMap<string, string>;

export const NAME_END = "\x01";
export const VALUE_END = "\x02";

export const PROPERTY = {
  // RocketMQ's own.
  tag: "TAGS",
  keys: "KEYS",
  id: "UNIQ_KEY",
  checksum: "__CRC32#",
  // What RocketMQ has no field for.
  contentType: "__kc",
  orderKey: "__ko",
  priority: "__kl",
  /** Its length. The text itself ends the record's body. */
  attachment: "__kn",
  idempotencyKey: "__ki",
  request: "__kr",
  dueAt: "__kd",
  expiresAt: "__ke",
  // On a message that is parked on a control topic.
  topic: "__kt",
  queue: "__kq",
  replaces: "__kf",
  keptFor: "__kg",
  place: "__kp",
  adopts: "__ka",
  // On a job's result or progress.
  report: "__kj",
  // On a copy of one of RocketMQ's records, and on one made for RocketMQ.
  takenFrom: "__kz",
  handedOver: "__kw",
  // On the event that ends a delayed or prepared message.
  ends: "__kx",
  outcome: "__ky",
  batchBytes: "__kb",
  snapshotPart: "__ks",
} as const;

const OWN_PREFIX = "__k";

/** The names that change what RocketMQ's broker or clients do with a message. */
const ROCKETMQ_NAMES: ReadonlySet<string> = new Set(
  `TAGS KEYS UNIQ_KEY WAIT CLUSTER DELAY REAL_TOPIC REAL_QID RETRY_TOPIC ORIGIN_MESSAGE_ID RECONSUME_TIME
  MAX_RECONSUME_TIMES CONSUME_START_TIME TRAN_MSG PGROUP TRAN_PREPARED_QUEUE_OFFSET TRANSACTION_CHECK_TIMES
  CHECK_IMMUNITY_TIME_IN_SECONDS MIN_OFFSET MAX_OFFSET MSG_REGION TRACE_ON INNER_MULTI_DISPATCH
  INNER_MULTI_QUEUE_OFFSET INNER_NUM INNER_BASE DUP_INFO POP_CK TIMER_DELAY_SEC TIMER_DELAY_MS
  TIMER_DELIVER_MS TIMER_OUT_MS TIMER_ENQUEUE_MS TIMER_DEQUEUE_MS TIMER_ROLL_TIMES TIMER_DEL_UNIQKEY
  TIMER_DELAY_LEVEL __CRC32# __transactionId__ __SHARDINGKEY __STARTDELIVERTIME`.split(/\s+/),
);

/** Users can neither set nor see a reserved property. */
export function isReservedProperty(name: string): boolean {
  return name.startsWith(OWN_PREFIX) || ROCKETMQ_NAMES.has(name);
}

export function encodeProperties(properties: Properties): string {
  let text = "";
  for (const [name, value] of properties) text += name + NAME_END + value + VALUE_END;
  return text;
}

/** As RocketMQ reads them: a pair with an empty half is dropped, and the later of two equal names wins. */
export function decodeProperties(text: string): Map<string, string> {
  const properties = new Map<string, string>();
  for (let from = 0; from < text.length; ) {
    const found = text.indexOf(VALUE_END, from);
    const pair = text.slice(from, found === -1 ? text.length : found);
    const cut = pair.indexOf(NAME_END);
    if (cut > 0 && cut < pair.length - 1) properties.set(pair.slice(0, cut), pair.slice(cut + 1));
    from += pair.length + 1;
  }
  return properties;
}

export function keysOf(properties: Properties): string[] {
  return properties.get(PROPERTY.keys)?.split(" ").filter(Boolean) ?? [];
}

/** A record that RocketMQ wrote can have anything under that name, and then has priority 0. */
export function priorityIn(stored: string | undefined): number {
  return stored?.length === 1 ? Number(stored) || 0 : 0;
}

/** Java's string hash, which a queue entry keeps so that a filter can skip a record without reading it. */
export function tagCodeOf(tag: string | undefined): number {
  let hash = 0;
  if (tag)
    for (let index = 0; index < tag.length; index++) hash = (Math.imul(hash, 31) + tag.charCodeAt(index)) | 0;
  return hash;
}
