import { useRef, useState } from "preact/hooks";
import { ApiError } from "../api/client";
import { GAP_TAG, useEvents } from "../api/events";
import type { SaltEvent } from "../api/types";
import { useThrottled } from "../lib/hooks";
import { isRecord } from "../lib/json";
import { href, usePlace } from "../lib/router";
import { clip, localClock, number, oneLine, outline, sentence } from "../lib/text";
import { QueryField } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Empty, Failure, Page } from "../ui/Page";
import { Mark, Status } from "../ui/Status";
import { Value } from "../ui/Value";

const MOST_EVENTS = 200;
/** An event may be a megabyte, and the tail is kept open all day. */
const KEPT_CHARACTERS = 50_000;
const GIST_FIELDS = ["fun", "tgt", "act", "outcome", "state", "id", "user", "retcode", "reason"];

interface Line {
  number: number;
  clock: string;
  tag: string;
  gist: string;
  text: string;
}

function toLine({ tag, data }: Pick<SaltEvent, "tag" | "data">, lineNumber: number): Line {
  const fields: Record<string, unknown> = isRecord(data) ? data : {};
  const { _stamp: stampText, ...others } = fields;
  const known = GIST_FIELDS.filter((name) => fields[name] != null).map(
    (name) => `${name}: ${oneLine(fields[name], 120)}`,
  );
  const { text, isCut } = outline(data, KEPT_CHARACTERS);
  // Salt's stamps are in UTC, and mostly do not say so.
  const stamp =
    typeof stampText === "string" ? Date.parse(stampText.replace(/(Z|\+00:00)?$/, "Z")) : NaN;
  return {
    number: lineNumber,
    clock: localClock(new Date(stamp || Date.now())),
    tag: clip(tag, 300),
    gist: known.join("  ") || oneLine(others),
    text: isCut ? `${text}\n… (the tail keeps no more of one event)` : text,
  };
}

export function Events() {
  const words = (usePlace().query.get("tag") ?? "").split(/\s+/).filter(Boolean);
  const tags = words.map((word) => (/[*?[]/.test(word) ? word : `*${word}*`));
  return (
    <Page title="Events">
      <div class="card">
        <div class="toolbar">
          <QueryField name="tag" label="Filter by tag" placeholder="salt/job/*/ret/*   salt/auth" />
        </div>
        <Tail key={tags.join(" ")} tags={tags} />
      </div>
    </Page>
  );
}

function Tail({ tags }: { tags: string[] }) {
  const heard = useRef({ lines: [] as Line[], count: 0, hasStarted: false }).current;
  const [shown, setShown] = useState({ lines: [] as Line[], count: 0 });
  const [isPaused, setPaused] = useState(false);
  const show = (withLines: boolean) =>
    setShown((before) => ({
      lines: withLines ? heard.lines.toReversed() : before.lines,
      count: heard.count,
    }));
  const showSoon = useThrottled(() => show(!isPaused), 200);
  const add = (event: Pick<SaltEvent, "tag" | "data">) => {
    if (heard.lines.push(toLine(event, ++heard.count)) > MOST_EVENTS) heard.lines.shift();
    showSoon();
  };
  const stream = useEvents(tags, {
    onEvent: add,
    onStart: () => {
      if (heard.hasStarted)
        add({ tag: GAP_TAG, data: { reason: "this tab was away too long to catch up" } });
      heard.hasStarted = true;
    },
  });
  const pause = (to: boolean) => {
    setPaused(to);
    if (!to) show(true);
  };
  const clear = () => {
    [heard.lines, heard.count] = [[], 0];
    show(true);
  };
  const unseen = shown.count - (shown.lines[0]?.number ?? 0);
  return (
    <>
      <div class="toolbar">
        <span role="status">
          {stream !== "live" ? (
            <Status state="running">connecting</Status>
          ) : isPaused ? (
            <Status state="paused" />
          ) : (
            <Mark tone="good" icon="events">
              live
            </Mark>
          )}
        </span>
        <span class="muted">
          {isPaused
            ? `${number(unseen)} new`
            : shown.count > MOST_EVENTS && `the newest ${MOST_EVENTS} of ${number(shown.count)}`}
        </span>
        <div class="actions">
          <button class="button small" onClick={() => pause(!isPaused)}>
            <Icon name={isPaused ? "play" : "pause"} />
            {isPaused ? "Resume" : "Pause"}
          </button>
          <button class="button small" onClick={clear}>
            Clear
          </button>
        </div>
      </div>
      {stream instanceof ApiError && <Failure error={stream} />}
      {shown.lines.length === 0 ? (
        <Empty icon="events" title="Waiting for events">
          Those that you may see appear here as they happen, newest first.
        </Empty>
      ) : (
        <ol class="events" aria-label="Events, newest first">
          {shown.lines.map((line) => (
            <EventLine key={line.number} line={line} onOpen={() => pause(true)} />
          ))}
        </ol>
      )}
    </>
  );
}

/** Opening an event pauses the tail, so that it stays in place to be read. */
function EventLine({ line, onOpen }: { line: Line; onOpen: () => void }) {
  const [isOpen, setOpen] = useState(false);
  const jid = /^salt(?:gate)?\/(?:job|run|wheel)\/(\d{20}\w*)\//.exec(line.tag)?.[1];
  if (line.tag === GAP_TAG) {
    return (
      <li class="gap">
        <Mark tone="warn" icon="alert">
          Events are missing here. {sentence(line.gist.replace("reason: ", ""))}
        </Mark>
      </li>
    );
  }
  return (
    <li>
      <details
        onToggle={(event) => {
          setOpen(event.currentTarget.open);
          if (event.currentTarget.open) onOpen();
        }}
      >
        <summary>
          <time class="muted">{line.clock}</time>
          <code>{line.tag}</code>
          <span class="muted gist">{line.gist}</span>
        </summary>
        {isOpen && (
          <div class="card-body stack">
            <Value value={line.text} name="event" />
            {jid && <a href={href(["jobs", jid])}>Open the job</a>}
          </div>
        )}
      </details>
    </li>
  );
}
