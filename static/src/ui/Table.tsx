import type { ComponentChildren } from "preact";
import type { Paged } from "../api/queries";
import { Await } from "./Page";

export interface Column<T> {
  name: string;
  cell: (item: T) => ComponentChildren;
  /** `main` heads the row on a phone, and `end` holds its buttons. */
  kind?: "main" | "end";
}

interface TableProps<T> {
  label: string;
  list: Paged<T>;
  columns: Column<T>[];
  id: (item: T) => string;
  empty: ComponentChildren;
}

/** One page of a list. On a phone each row becomes a block. */
export function Table<T>({ label, list, columns, id, empty }: TableProps<T>) {
  return (
    <>
      <Await query={list}>
        {(items) =>
          items.length === 0 ? (
            empty
          ) : (
            <table aria-label={label}>
              <thead>
                <tr>
                  {columns.map(({ name, kind }) => (
                    <th key={name} scope="col">
                      <span class={kind === "end" ? "unseen" : undefined}>{name}</span>
                    </th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {items.map((item) => (
                  <tr key={id(item)}>
                    {columns.map(({ name, cell, kind }) => (
                      <td key={name} class={kind} data-label={kind ? undefined : name}>
                        {cell(item)}
                      </td>
                    ))}
                  </tr>
                ))}
              </tbody>
            </table>
          )
        }
      </Await>
      <Pager label={label} list={list} />
    </>
  );
}

export function Pager<T>({ label, list }: Pick<TableProps<T>, "label" | "list">) {
  if (!list.previous && !list.next) return null;
  return (
    <nav class="pager" aria-label={`Pages of ${label}`}>
      <span class="muted">Page {list.page}</span>
      <button class="button small" disabled={!list.previous} onClick={list.previous}>
        Previous
      </button>
      <button class="button small" disabled={!list.next} onClick={list.next}>
        Next
      </button>
    </nav>
  );
}
