import { checkList, checkOptions, checkText, invalid } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type {
  DeadLetter,
  DeadLetters as DeadLetterPage,
  DeadOptions,
  DeadSelection,
} from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { Core } from "../journal.ts";
import { PageBudget } from "../reading/page-limit.ts";
import { checkLimit } from "../reading/queue-reader.ts";
import type { GroupAdmin } from "./admin.ts";
import type { Deadlines } from "./deadlines.ts";
import { ErrorReader } from "./error-texts.ts";
import { type GroupName, positionOf, type QueuePosition } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { keptPositionOf } from "./groups.ts";
import { StoredDeadLetter } from "./messages.ts";
import { recordOf } from "./sources.ts";

const LIST_OPTIONS: ReadonlySet<string> = new Set(["limit", "cursor"]);
const SELECTION_OPTIONS: ReadonlySet<string> = new Set(["ids"]);

type Order = Pick<TrackedMessage, "dueAt" | "position">;

function compare(a: Order, b: Order): number {
  return a.dueAt - b.dueAt || a.position - b.position;
}

function orderOfCursor(cursor: string | undefined): Order {
  if (cursor === undefined) return { dueAt: -1, position: 0 };
  const [, dueAt, position] = /^(\d{1,15})_(-?\d{1,15})$/.exec(String(cursor)) ?? [];
  if (dueAt === undefined)
    throw invalid(`The cursor ${quote(cursor)} is not one that this list gave`, "pass it as you got it");
  return { dueAt: Number(dueAt), position: Number(position) };
}

/** Lists, redrives and discards a group's dead letters. */
export class DeadLetters {
  readonly #core: Core;
  readonly #admin: GroupAdmin;
  readonly #deadlines: Deadlines;

  constructor(core: Core, admin: GroupAdmin, deadlines: Deadlines) {
    this.#core = core;
    this.#admin = admin;
    this.#deadlines = deadlines;
  }

  async list(name: GroupName, options: DeadOptions = {}): Promise<DeadLetterPage> {
    checkOptions(options, LIST_OPTIONS);
    const limit = checkLimit(options.limit);
    const from = orderOfCursor(options.cursor);
    await this.#deadlines.settled();
    const letters = [...this.#admin.get(name).dead.values()]
      .filter((letter) => compare(letter, from) >= 0)
      .sort(compare);
    const messages: DeadLetter[] = [];
    const page = new PageBudget();
    const errors = new ErrorReader(this.#core.store);
    for (const letter of letters) {
      const cursor = `${letter.dueAt}_${letter.position}`;
      if (messages.length === limit) return { messages, cursor };
      const record = await recordOf(this.#core.store, letter);
      const lastError = await errors.textOf(letter);
      if (!record || !letter.group.dead.has(letter.position)) continue;
      if (!page.admit(record)) return { messages, cursor };
      messages.push(new StoredDeadLetter(letter, record, lastError));
    }
    return { messages };
  }

  /** Resolves to how many there were. An id that is not among the group's dead letters is passed over. */
  async end(name: GroupName, type: "redrive" | "discard", selection: DeadSelection = {}): Promise<number> {
    checkOptions(selection, SELECTION_OPTIONS);
    const { journal } = this.#core;
    await this.#deadlines.settled();
    const chosen =
      selection.ids === undefined ? undefined : await this.#positionsOf(this.#admin.get(name), selection.ids);
    let count = 0;
    do {
      const part = chosen?.splice(0, journal.positionsPerEvent);
      count += await journal.writeRewinding(() => {
        const { id, dead } = this.#admin.get(name);
        const before = dead.size;
        const positions = part?.filter((position) => dead.has(position));
        if ((positions?.length ?? before) > 0)
          journal.record({ type, ...id, ...(positions && { places: positions }) });
        return before - dead.size;
      });
    } while (chosen?.length);
    this.#deadlines.catchUp();
    return count;
  }

  async #positionsOf(group: Group, ids: readonly string[]): Promise<QueuePosition[]> {
    const positions = new Set<QueuePosition>();
    for (const id of checkList("ids", ids, LIMITS.batchMessages).map((each) => checkText("An id", each))) {
      for await (const record of this.#core.store.finder.byId(id, { includesHidden: true })) {
        if (this.#core.journal.topicOf(record)?.name !== group.id.topic) continue;
        if (record.topic === group.id.topic) positions.add(positionOf(record.queueId, record.queueOffset));
        else if (record.topic === CONTROL_TOPIC.kept)
          positions.add(keptPositionOf(record.properties).position);
      }
    }
    return [...positions];
  }
}
