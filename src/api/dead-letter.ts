/** The properties that a message gains when a group sends it to its `deadLetterTopic`. */
export const DEAD_LETTER = {
  /** Its first id, and when that was stored. They stay the same through further moves. */
  id: "dead-letter:id",
  storedAt: "dead-letter:stored-at",
  /** Where it last died, and why. */
  topic: "dead-letter:topic",
  group: "dead-letter:group",
  error: "dead-letter:error",
  /** How often it has been delivered, over all the groups in which it died. */
  attempts: "dead-letter:attempts",
} as const;
