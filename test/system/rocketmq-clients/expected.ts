/** What each scenario of java/ and go/ must report, from RocketMQ and from keelmq alike. */
const NO_TOPIC = 17;
const NO_PERMISSION = 16;

const labelled = (body) => ({ body, tag: "größe", keys: "k1 键", flag: 7, note: 'a "b" = ü' });
const delayed = { message: labelled("later"), sameId: true, early: false };
const shown = ["b", "[red]", "[key-b]", "1"];

const EVERY_CLIENT = {
  batch: { offset: 1, bodies: ["a", "b", "c"], first: labelled("a"), idsMatch: true },
  oneWay: ["a", "b", "c"],
  chosenQueue: { queueId: 2, queues: [[], ["named"], ["selected"]], absentQueueRefused: true },
  compressed: { intact: true, storedSmall: true },
  delayLevel: delayed,
  transactions: {
    delivered: ["commit", "asked-commit"],
    committed: labelled("commit"),
    askedNote: labelled("asked-commit").note,
    sameId: true,
  },
  broadcast: [
    ["to-0", "to-1"],
    ["to-0", "to-1"],
  ],
};

const JAVA = {
  ...EVERY_CLIENT,
  single: {
    statuses: ["SEND_OK", "SEND_OK"],
    offsets: [0, 1],
    message: labelled("héllo"),
    idsMatch: true,
    storeHostIsBroker: true,
    timesInOrder: true,
  },
  binaryHeaders: labelled("binary"),
  vipPort: { portsBelow: 2, bodies: ["vip"] },
  automaticTopic: { routeBefore: NO_TOPIC, queues: 4, bodies: ["first"] },
  push: { count: 41, offsets: 40, last: labelled("new") },
  // The status, the next offset, the queue's first and last, and the bodies.
  pull: {
    empty: ["NO_NEW_MSG", 0, 0, 0, []],
    page: ["FOUND", 2, 0, 3, ["b"]],
    atEnd: ["NO_NEW_MSG", 3, 0, 3, []],
    pastEnd: ["OFFSET_ILLEGAL", 3, 0, 3, []],
    otherTag: ["NO_MATCHED_MSG", 3, 0, 3, []],
  },
  litePull: { subscribed: ["a", "b", "d"], afterSeek: ["c", "d"] },
  longPoll: { expired: "NO_NEW_MSG", waited: true, wasHeld: true, woken: ["wakes"] },
  tagFilter: ["Aa", "größe", "red"],
  retries: {
    attempts: { hopeless: [0, 1, 2], "second-try": [0, 1], rejected: [0] },
    underOwnTopic: true,
    dead: ["rejected", "hopeless"],
    deadLetter: labelled("hopeless"),
    failures: 3,
    sameId: true,
    namesTopic: true,
  },
  orderedRetries: { seen: ["poison", "poison", "next"], dead: ["poison"] },
  rebalance: {
    first: ["alone-0", "alone-1", "alone-2", "alone-3", "shared-0", "shared-1"],
    second: ["shared-2", "shared-3"],
  },
  groupOffsets: { ofNewGroup: 0, before: ["a", "b", "c"], afterRestart: ["d"], stored: [3, 1] },
  queueLocks: { lockedTwice: false, first: ["1", "2", "3", "4", "5"], second: ["6", "7"] },
  lookUp: {
    byOffsetId: "b",
    byUniqueId: "b",
    byKey: [1, 3],
    byKeyTooEarly: [],
    byUnknownKey: [],
    byTime: [0, 1, 4],
    range: [0, 4],
    earliestIsFirst: true,
  },
  mqadminTopics: { listed: true, status: ["0 0 0", "1 0 2"] },
  mqadminCluster: { brokers: ["shop-a 0"], showsAddress: true, readsStatistics: true },
  mqadminProgress: { language: ["JAVA"], model: "CLUSTERING", progress: ["shop-a 0 5 2 3"], groups: true },
  mqadminQuery: { byKey: ["0 1"], byId: shown, byUniqueKey: shown, byOffset: shown },
  mqadminReset: { offset: 1, again: ["b", "c"] },
  mqadminResetOnline: ["a", "b", "c", "b", "c"],
  dashboardLists: {
    group: [true, true, 16],
    oneGroupsRetries: 16,
    systemTopics: [true, false],
    producer: ["JAVA", true, true],
  },
  exporterTraffic: {
    moving: [
      "BROKER_GET_NUMS",
      "BROKER_PUT_NUMS",
      "GROUP_GET_NUMS",
      "GROUP_GET_SIZE",
      "TOPIC_PUT_NUMS",
      "TOPIC_PUT_SIZE",
    ],
    unknown: 1,
  },
  exporterRuntime: {
    brokerVersion: "N",
    commitLogDirCapacity: "Total : N U, Free : N U.",
    commitLogMaxOffset: "N",
    putMessageAverageSize: "N",
    remainHowManyDataToFlush: "N U",
    runtime: "[ N days, N hours, N minutes, N seconds ]",
  },
  tracing: ["Pub", "success", true],
  access: {
    codes: {
      writerSends: 0,
      writerSendsElsewhere: NO_PERMISSION,
      readerSends: NO_PERMISSION,
      wrongSecret: NO_PERMISSION,
      unknownKey: NO_PERMISSION,
      unsigned: NO_PERMISSION,
      readerPulls: 0,
      writerPulls: NO_PERMISSION,
      deniedGroupPulls: NO_PERMISSION,
      writerCreatesTopic: NO_PERMISSION,
    },
    stored: ["writer"],
    storedElsewhere: [],
  },
  // RocketMQ has SQL filters, but they are off unless it is told otherwise.
  sqlFilter: { push: "refused by name", pull: "refused by name" },
};

const GO = {
  ...EVERY_CLIENT,
  single: {
    stored: true,
    offsets: [0, 1],
    message: labelled("héllo"),
    idsMatch: true,
    storeHostIsBroker: true,
  },
  automaticTopic: { queuesBefore: 0, queues: 4, bodies: ["first"] },
  adminTopics: { listed: true, queues: 2 },
  pull: { polled: ["a", "b", "c"], page: [2, 0, 3, ["b"]] },
  tagFilter: ["Aa", "red"],
  retries: {
    attempts: { hopeless: [0, 1, 2], "second-try": [0, 1] },
    dead: ["hopeless"],
    deadLetter: labelled("hopeless"),
    sameId: true,
  },
  rebalance: { first: [1, 1, 1], second: ["shared-2", "shared-3"] },
  groupOffsets: { before: ["a", "b", "c"], afterRestart: ["d"] },
  ordered: ["1", "2", "3", "4", "5"],
  access: {
    reader: `CODE: ${NO_PERMISSION}`,
    wrongSecret: `CODE: ${NO_PERMISSION}`,
    unsigned: `CODE: ${NO_PERMISSION}`,
    writer: "stored",
    read: ["writer-key"],
  },
};

export const EXPECTED = {
  "Java 4.9.8": JAVA,
  "Java 5.3.3": {
    ...JAVA,
    timerDelay: delayed,
    timerAt: delayed,
    pop: { pop: "served", switchToPop: "served" },
  },
  "Go 2.1.2": GO,
};

/** The only scenarios in which one broker is meant to differ, and what it gives. */
export const DIFFERENCES = {
  // RocketMQ 5 has corrected the spelling of a figure that this mqadmin needs. keelmq sends both spellings.
  "Java 4.9.8: mqadminCluster": { rocketmq: { ...JAVA.mqadminCluster, readsStatistics: false } },
  "Java 5.3.3: pop": { keelmq: { pop: "refused by name", switchToPop: "refused by name" } },
};
