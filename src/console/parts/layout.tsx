/** The pieces that every view is laid out with. */
import type { ComponentChildren, JSX } from "preact";
import { hasCode, messageOf } from "../../runtime/errors.ts";
import { legible, localTime } from "../format.ts";
import type { Loaded, Paging } from "../loading.ts";

interface Titled {
  readonly title: string;
  readonly children?: ComponentChildren;
}

export function Heading({ title, note, children }: Titled & { note?: ComponentChildren }): JSX.Element {
  return (
    <div class="heading">
      <div>
        <h1>{title}</h1>
        <p class="muted">{note}</p>
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

export function Card({ title, actions, children }: Titled & { actions?: ComponentChildren }): JSX.Element {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        <div class="actions">{actions}</div>
      </div>
      {children}
    </section>
  );
}

export function Empty({ title, children }: Titled): JSX.Element {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

/** It is normal for a token to lack a right, so that error is shown as a plain note. */
export function Problem({ error }: { error: unknown }): JSX.Element | null {
  if (!error) return null;
  return (
    <p class={hasCode(error, "forbidden") ? "problem quiet" : "problem"} role="alert">
      {legible(messageOf(error))}
    </p>
  );
}

export function Warning({ children }: { children: ComponentChildren }): JSX.Element {
  return (
    <p class="warning" role="status">
      {children}
    </p>
  );
}

interface AnswerProps<T> {
  readonly of: Loaded<T>;
  children(value: T): ComponentChildren;
}

/** Shows what was loaded. If that is no longer the broker's present answer, it is dimmed and its time is given. */
export function Answer<T>({ of, children }: AnswerProps<T>): JSX.Element {
  const { value, error, answeredAtMs = 0, isSuperseded } = of;
  if (value === undefined) return error ? <Problem error={error} /> : <p class="muted">Loading…</p>;
  return (
    <>
      <Problem
        error={
          error && `${messageOf(error)}. What is shown is from ${localTime(answeredAtMs).slice(11, 19)}.`
        }
      />
      <div class={error || isSuperseded ? "answer stale" : "answer"} inert={isSuperseded}>
        {children(value)}
      </div>
    </>
  );
}

/** A failure's text in a few lines. JavaScript gives the cause on the first, and Python on the last. */
export function ErrorGist({ text }: { text: string }): JSX.Element {
  const lines = legible(text).trim().split("\n");
  const shown = lines.length > 3 ? [lines[0], "…", lines.at(-1)] : lines;
  return (
    <div class="last-error">
      {shown.map((line, index) => (
        <div key={index}>{line}</div>
      ))}
    </div>
  );
}

export type Fact = readonly [name: string, value: ComponentChildren];

/** Names and values, as rows or as large figures. A fact with no value is left out. */
export function Facts({
  of,
  kind = "facts",
}: {
  of: readonly Fact[];
  kind?: "facts" | "figures";
}): JSX.Element {
  return (
    <dl class={kind}>
      {of
        .filter(([, value]) => value !== undefined)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{legible(name)}</dt>
            <dd>{typeof value === "string" ? legible(value) : value}</dd>
          </div>
        ))}
    </dl>
  );
}

export interface Column<Row> {
  readonly title: string;
  /** `number` aligns right, `fill` takes the spare width, and `wide` is hidden on a phone. */
  readonly kind?: string;
  cell(row: Row): ComponentChildren;
}

interface TableProps<Row> {
  readonly columns: readonly Column<Row>[];
  readonly rows: readonly Row[];
  /** Shown in place of a table with no rows. */
  readonly empty?: ComponentChildren;
  keyOf(row: Row): string | number;
}

export function Table<Row>({ columns, rows, empty, keyOf }: TableProps<Row>): ComponentChildren {
  if (rows.length === 0) return empty;
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(({ title, kind }) => (
              <th key={title} class={kind} scope="col">
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ title, kind, cell }) => (
                <td key={title} class={kind}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface PagerProps<Cursor> {
  readonly paging: Paging<Cursor>;
  readonly page: Loaded<unknown>;
  readonly next: Cursor | undefined;
  readonly labels?: readonly [back: string, forward: string];
}

export function Pager<Cursor>({
  paging,
  page,
  next,
  labels = ["Previous", "Next"],
}: PagerProps<Cursor>): JSX.Element | null {
  if (paging.isFirst && next === undefined) return null;
  // Until the new page has come, `next` leads on from the old one. A disabled button would lose the focus.
  const forward = (): void => {
    if (next !== undefined && !page.isSuperseded) paging.forward(next);
  };
  return (
    <div class="pager">
      <button type="button" disabled={paging.isFirst} onClick={paging.back}>
        {labels[0]}
      </button>
      <button type="button" disabled={next === undefined} aria-disabled={page.isSuperseded} onClick={forward}>
        {labels[1]}
      </button>
    </div>
  );
}
