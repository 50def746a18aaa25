import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Keelmq } from "../../client/index.ts";
import { REFRESH_MS, useLoaded, usePaging } from "../loading.ts";
import { Answer, Card, type Column, Empty, Pager, Table } from "./layout.tsx";

const PAGE_ROWS = 50;

interface NameListProps<Row> {
  readonly title: string;
  /** Describes the filter. Without it there is none. */
  readonly filter?: string | undefined;
  readonly columns: readonly Column<Row>[];
  readonly empty: ComponentChildren;
  list(
    mq: Keelmq,
    page: { prefix: string | undefined; after: string | undefined; limit: number },
  ): Promise<Row[]>;
  /** What the list is sorted by. */
  nameOf(row: Row): string;
}

/** A list that the broker filters and pages, so its cost does not grow with the number of names. */
export function NameList<Row>({
  title,
  filter,
  columns,
  empty,
  list,
  nameOf,
}: NameListProps<Row>): JSX.Element {
  const [prefix, setPrefix] = useState<string | undefined>(undefined);
  const paging = usePaging<string>();
  const after = paging.cursor;
  // One more than a page shows whether there is another.
  const page = useLoaded(
    (mq) => list(mq, { prefix, after, limit: PAGE_ROWS + 1 }),
    [prefix, after],
    REFRESH_MS,
  );
  const last = page.value?.length === PAGE_ROWS + 1 ? page.value[PAGE_ROWS - 1] : undefined;
  const search = filter && (
    <input
      type="search"
      aria-label={filter}
      placeholder={filter}
      autocapitalize="off"
      onInput={(event) => {
        setPrefix(event.currentTarget.value.trim() || undefined);
        paging.reset();
      }}
    />
  );
  return (
    <Card title={title} actions={search}>
      <Answer of={page}>
        {(rows) => (
          <Table
            columns={columns}
            rows={rows.slice(0, PAGE_ROWS)}
            keyOf={nameOf}
            empty={prefix || after ? <Empty title="No name matches" /> : empty}
          />
        )}
      </Answer>
      <Pager paging={paging} page={page} next={last === undefined ? undefined : nameOf(last)} />
    </Card>
  );
}
