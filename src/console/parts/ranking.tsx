import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Keelmq, ListOptions } from "../../client/index.ts";
import { counted } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Answer, type Column, Table } from "./layout.tsx";

const PAGE_ROWS = 500;
const WHOLE_REFRESH_MS = 30_000;

interface RankingProps<Row> {
  readonly noun: string;
  /** How many there are in the broker. */
  readonly total: number;
  readonly columns: readonly Column<Row>[];
  readonly empty: ComponentChildren;
  list(mq: Keelmq, page: ListOptions): Promise<Row[]>;
  /** What the broker's list is sorted by. */
  nameOf(row: Row): string;
  choose(rows: readonly Row[]): readonly Row[];
}

/** The few topics or groups that matter most. The broker lists only by name, so this reads one page unless asked. */
export function Ranking<Row>({
  noun,
  total,
  columns,
  empty,
  list,
  nameOf,
  choose,
}: RankingProps<Row>): JSX.Element {
  const [isWhole, setWhole] = useState(false);
  const chosen = useLoaded(
    async (mq) => {
      const rows = await list(mq, { limit: PAGE_ROWS });
      for (let asked = PAGE_ROWS; isWhole && rows.length === asked; asked += PAGE_ROWS)
        rows.push(...(await list(mq, { limit: PAGE_ROWS, after: nameOf(rows.at(-1) as Row) })));
      return choose(rows);
    },
    [isWhole],
    isWhole ? WHOLE_REFRESH_MS : REFRESH_MS,
  );
  return (
    <>
      <Answer of={chosen}>
        {(rows) => <Table columns={columns} rows={rows} keyOf={nameOf} empty={empty} />}
      </Answer>
      {total > PAGE_ROWS && (
        <p class="footnote">
          {isWhole
            ? `Chosen from all ${counted(total, noun)}, twice a minute. `
            : `Chosen from the first ${PAGE_ROWS} of ${counted(total, noun)} by name. `}
          {!isWhole && (
            <button type="button" class="link" onClick={() => setWhole(true)}>
              Look at all
            </button>
          )}
        </p>
      )}
    </>
  );
}
