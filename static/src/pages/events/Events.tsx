import { useEffect, useState } from "preact/hooks";
import { ApiError } from "../../api/client";
import { follow, GAP_TAG, type StreamState } from "../../api/events";
import { useThrottled } from "../../lib/hooks";
import { href, usePlace } from "../../lib/router";
import { number, sentence } from "../../lib/text";
import { QueryField } from "../../ui/Fields";
import { Icon } from "../../ui/Icon";
import { Empty, Failure, Page } from "../../ui/Page";
import { Mark, Status } from "../../ui/Status";
import { Value } from "../../ui/Value";
import { MOST_EVENTS, selectionOf, tailFor, type Line, type Tail } from "./tail";

export function Events() {
  const selection = selectionOf(usePlace().query.get("tag") ?? "");
  return (
    <Page title="Events">
      <div class="card">
        <div class="toolbar">
          <QueryField
            name="tag"
            label="Filter by tag or jid"
            placeholder="salt/job/*/ret/*   salt/auth"
          />
        </div>
        <TailView key={JSON.stringify(selection)} tail={tailFor(selection)} />
      </div>
    </Page>
  );
}

function StreamMark({ stream, isPaused }: { stream: StreamState; isPaused: boolean }) {
  if (stream === "ended") return <Status state="done">the job has ended</Status>;
  if (stream instanceof ApiError && !stream.isPassing) return <Status state="refused" />;
  if (stream !== "live") return <Status state="running">connecting</Status>;
  if (isPaused) return <Status state="paused" />;
  return (
    <Mark tone="good" icon="events">
      live
    </Mark>
  );
}

function TailView({ tail }: { tail: Tail }) {
  const [shown, setShown] = useState({ lines: tail.lines.toReversed(), count: tail.count });
  const [stream, setStream] = useState<StreamState>("connecting");
  const [isPaused, setPaused] = useState(false);
  const show = (withLines: boolean) =>
    setShown((before) => ({
      lines: withLines ? tail.lines.toReversed() : before.lines,
      count: tail.count,
    }));
  const showSoon = useThrottled(() => show(!isPaused), 200);
  useEffect(() => {
    const onEvent: Tail["add"] = (event) => {
      tail.add(event);
      showSoon();
    };
    const onStart = () => {
      if (tail.position.heardAt)
        onEvent({ tag: GAP_TAG, data: { reason: "this page was away too long to catch up" } });
    };
    return follow(tail.selection, { onEvent, onStart, onState: setStream }, tail.position);
  }, [tail, showSoon]);
  const pause = (to: boolean) => {
    setPaused(to);
    if (!to) show(true);
  };
  const clear = () => {
    tail.clear();
    show(true);
  };
  const unseen = shown.count - (shown.lines[0]?.number ?? 0);
  return (
    <>
      <div class="toolbar">
        <span role="status">
          <StreamMark stream={stream} isPaused={isPaused} />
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
        stream === "ended" ? (
          <Empty icon="events" title="No events to show" />
        ) : (
          !(stream instanceof ApiError) && (
            <Empty icon="events" title="Waiting for events">
              Those that you may see appear here as they happen, newest first.
            </Empty>
          )
        )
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
          <time class="muted" dateTime={line.time}>
            {line.clock}
          </time>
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
