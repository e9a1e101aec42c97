import { useEffect, useMemo, useState } from "preact/hooks";
import { outline } from "../lib/text";
import { Icon } from "./Icon";

const FIRST_CHARACTERS = 6000;
/** Past this, laying the text out would stall the tab. */
const MOST_CHARACTERS = 150_000;

export function download(name: string, value: unknown): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(
    new Blob([JSON.stringify(value, null, 2)], { type: "application/json" }),
  );
  link.download = `${name}.json`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const DIFF_LINES: [RegExp, string][] = [
  [/^(---|\+\+\+) |^@@/, "place"],
  [/^\+/, "added"],
  [/^-/, "removed"],
];

/** Salt names no files in the head of a diff, so that is left out. */
function diffLines(text: string) {
  return text
    .replace(/^--- \n\+\+\+ \n/, "")
    .trimEnd()
    .split("\n")
    .map((line) => (
      <span
        class={`line ${DIFF_LINES.find(([start]) => start.test(line))?.[1] ?? ""}`}
      >{`${line}\n`}</span>
    ));
}

/** Any value as text. Of a long one it shows the start, and offers the rest. */
export function Value({ value, name, isDiff }: { value: unknown; name: string; isDiff?: boolean }) {
  const [limit, setLimit] = useState(FIRST_CHARACTERS);
  const { text, isCut } = useMemo(() => outline(value, limit), [value, limit]);
  return (
    <div class="value">
      <pre tabIndex={0}>{isDiff ? diffLines(text) : text}</pre>
      {isCut && (
        <div class="value-foot">
          <span class="muted">Only the start is shown.</span>
          {limit < MOST_CHARACTERS && (
            <button class="button small" onClick={() => setLimit(limit * 5)}>
              Show more
            </button>
          )}
          <button class="button small" onClick={() => download(name, value)}>
            <Icon name="download" />
            Download all
          </button>
        </div>
      )}
    </div>
  );
}

/** Without TLS there is no clipboard for scripts, so the element's text is selected instead. */
export function CopyButton({ elementId }: { elementId: string }) {
  const [said, setSaid] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => setSaid(undefined), 2000);
    return () => clearTimeout(timer);
  }, [said]);
  const copy = async () => {
    const element = document.getElementById(elementId);
    if (!element) return;
    try {
      await navigator.clipboard.writeText(element.textContent);
      setSaid("Copied");
    } catch {
      getSelection()?.selectAllChildren(element);
      setSaid("Selected");
    }
  };
  return (
    <button type="button" class="button small" aria-live="polite" onClick={() => void copy()}>
      <Icon name={said ? "check" : "copy"} />
      {said ?? "Copy"}
    </button>
  );
}
