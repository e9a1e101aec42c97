import { useState } from "preact/hooks";
import { api, ApiError } from "../../api/client";
import { ONCE, useQuery } from "../../api/queries";
import type { JobKind } from "../../api/types";
import { useDebounced } from "../../lib/hooks";
import { Await, Card, Empty } from "../../ui/Page";

/** Takes out the reStructuredText that only gets in the way of reading. */
const plain = (doc: string) =>
  doc
    .replace(/^ *\.\. (code-block::.*|_.*:)\n+/gm, "")
    .replaceAll(".. rubric:: ", "")
    .replace(/\.\. versionadded::/g, "New in")
    .replace(/\.\. versionchanged::/g, "Changed in")
    .replace(
      /\.\. (note|warning|important|deprecated)::/g,
      (_, word: string) => `${word.toUpperCase()}:`,
    )
    .replace(/:[\w:]+:`([^`<]+?)\s*(<[^`]*>)?`/g, "$1")
    .replaceAll("``", "`");

/** Joins the lines of prose, which were broken for a width that the page may not have. */
function paragraphs(doc: string) {
  const broken = /^( *)(?!salt\S* |[-*] )(\S.{55,}(?:\n\1(?![-*] |\S+:\s)\S.*)+)/gm;
  const joined = (_: string, indent: string, text: string) => indent + text.replace(/\n */g, " ");
  return doc
    .replace(broken, joined)
    .split("\n")
    .map((line) => (
      <span style={{ paddingLeft: `${line.search(/\S|$/)}ch` }}>{`${line.trimStart()}\n`}</span>
    ));
}

export function Docs({ kind, name: typed }: { kind: JobKind; name: string }) {
  const name = useDebounced(typed.trim(), 250);
  const [module, setModule] = useState<string>();
  const isName = /^\w+\.\w+$/.test(name);
  const found = useQuery(
    [kind, name],
    async (signal) => {
      try {
        return isName
          ? await api.get("/functions/{name}", { path: { name }, query: { kind }, signal })
          : null;
      } catch (error) {
        if (error instanceof ApiError && error.status === 404) return null;
        throw error;
      }
    },
    ONCE,
  );
  const docs = found.data?.docs ?? [];
  const shown = docs.find((one) => one.module === module) ?? docs[0];
  const chooser = docs.length > 1 && (
    <select
      aria-label="Module whose docs are shown"
      value={shown?.module}
      onChange={(event) => setModule(event.currentTarget.value)}
    >
      {docs.map((one) => (
        <option key={one.module}>{one.module}</option>
      ))}
    </select>
  );
  return (
    <Card title="Docs" actions={chooser}>
      <Await query={found}>
        {(function_) =>
          function_ && shown ? (
            <div class="docs" tabIndex={0}>
              <code>
                <strong>{function_.name}</strong>({shown.parameters})
              </code>
              <pre>{paragraphs(plain(shown.doc))}</pre>
            </div>
          ) : (
            <Empty
              icon="book"
              title={isName ? "No docs for this name" : "Choose a function to read its docs"}
            >
              {isName &&
                "The master's Salt does not have this function, or your rules do not allow it. A minion may still have it."}
            </Empty>
          )
        }
      </Await>
    </Card>
  );
}
