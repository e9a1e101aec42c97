/** Follows `/api/v1/events`, and resumes it by id after any break. */

import { useEffect } from "preact/hooks";
import { queryString } from "../lib/address";
import { useLatest, useThrottled } from "../lib/hooks";
import { parseJson } from "../lib/json";
import { API_PATH, ApiError, isReachable, send } from "./client";
import type { SaltEvent } from "./types";

export const GAP_TAG = "saltgate/gap";
/** The gateway sends something at least every 10 seconds. */
const SILENCE_MILLISECONDS = 30_000;
const RETRY_MILLISECONDS = [300, 1000, 2000, 4000];
const REFUSED_MILLISECONDS = 60_000;
/** After a longer break, catching up could mean more events than a tab can take. */
const LONGEST_BREAK_MILLISECONDS = 10 * 60_000;

export interface Listener {
  onEvent: (event: SaltEvent) => void;
  /** The stream has opened at the present, so whatever was loaded before may be out of date. */
  onStart?: () => void;
  onState?: (state: StreamState) => void;
}

/** Only the stream of a job ends. */
export type StreamState = "connecting" | "live" | "ended" | ApiError;

export interface Selection {
  /** Globs. Without any, every tag. */
  tags: string[];
  /** Only this job's events, from its start. */
  jid?: string;
}

/** How far a stream has been read. */
export interface Position {
  id?: string;
  heardAt?: number;
}

async function* frames(
  body: ReadableStream<BufferSource>,
  onBytes: () => void,
): AsyncGenerator<string[]> {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    onBytes();
    unfinished += read.value;
    if (!read.value.includes("\n")) continue;
    const whole = unfinished.split("\n\n");
    unfinished = whole.pop() ?? "";
    yield whole;
  }
}

const field = (frame: string, name: string) =>
  frame
    .split("\n")
    .find((line) => line.startsWith(`${name}: `))
    ?.slice(name.length + 2);

/** Follows the events from `position`, which it moves on, until the function that it returns is called. */
export function follow(
  { tags, jid }: Selection,
  listener: Listener,
  position: Position = {},
): () => void {
  let failures = 0;
  let connection: AbortController | undefined;
  let timer = 0;

  const disconnect = () => {
    clearTimeout(timer);
    connection?.abort();
    connection = undefined;
  };
  const retry = (state: StreamState) => {
    disconnect();
    listener.onState?.(state);
    const isRefused = state instanceof ApiError && !state.isPassing;
    const soon = RETRY_MILLISECONDS[failures++] ?? RETRY_MILLISECONDS.at(-1);
    timer = window.setTimeout(connect, isRefused ? REFUSED_MILLISECONDS : soon);
  };
  const expectMore = () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => {
      isReachable.set(false);
      retry("connecting");
    }, SILENCE_MILLISECONDS);
  };
  const read = async (signal: AbortSignal) => {
    if (!jid && Date.now() - (position.heardAt ?? 0) > LONGEST_BREAK_MILLISECONDS)
      delete position.id;
    expectMore();
    // Only from the id of its `done` does the gateway say that a job's stream has ended.
    const tag = jid && tags.length > 0 ? [...tags, `saltgate/job/${jid}/done`] : tags;
    const query = queryString({ tag, jid, after: position.id });
    const { body, status } = await send(`${API_PATH}/events${query}`, { signal });
    if (signal.aborted) return;
    if (!body || status === 204) {
      disconnect();
      listener.onState?.("ended");
      return;
    }
    listener.onState?.("live");
    if (!position.id) listener.onStart?.();
    for await (const batch of frames(body, expectMore)) {
      if (connection?.signal !== signal) return;
      [position.heardAt, failures] = [Date.now(), 0];
      for (const frame of batch) {
        const data = field(frame, "data");
        position.id = field(frame, "id") ?? position.id;
        if (data) listener.onEvent(parseJson(data) as SaltEvent);
      }
    }
  };

  // A browser has six connections for all its tabs, so one that is out of view gives its own up.
  function connect() {
    disconnect();
    if (document.hidden) return;
    const own = (connection = new AbortController());
    const ended = (error?: unknown) => {
      if (connection === own)
        retry(error instanceof ApiError && error.status ? error : "connecting");
    };
    read(own.signal).then(ended, ended);
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  return () => {
    document.removeEventListener("visibilitychange", connect);
    disconnect();
  };
}

export function useEvents(tags: string[], listener: Omit<Listener, "onState">): void {
  const latest = useLatest(listener);
  const id = JSON.stringify(tags);
  useEffect(
    () =>
      follow(
        { tags: JSON.parse(id) as string[] },
        {
          onEvent: (event) => latest.current.onEvent(event),
          onStart: () => latest.current.onStart?.(),
        },
      ),
    [id, latest],
  );
}

/** Reloads when an event has one of these tags, at most once in the period. */
export function useReloadOn(tags: string[], reload: () => void, milliseconds = 2000): void {
  const soon = useThrottled(reload, milliseconds);
  useEvents(tags, { onEvent: soon, onStart: soon });
}
