/** Follows `/api/v1/events`, and resumes it by id after any break. */

import { useEffect, useState } from "preact/hooks";
import { queryString } from "../lib/address";
import { useLatest, useThrottled } from "../lib/hooks";
import { parseJson } from "../lib/json";
import { API_PATH, ApiError, isReachable, send } from "./client";
import type { SaltEvent } from "./types";

export const GAP_TAG = "saltgate/gap";
/** The gateway sends something at least every 10 seconds. */
const SILENCE_MILLISECONDS = 30_000;
const RETRY_MILLISECONDS = [300, 1000, 2000, 4000];
/** After a longer break, catching up could mean more events than a tab can take. */
const LONGEST_BREAK_MILLISECONDS = 10 * 60_000;

export interface Listener {
  onEvent: (event: SaltEvent) => void;
  /** The stream has opened at the present, so whatever was loaded before may be out of date. */
  onStart?: () => void;
  onState?: (state: StreamState) => void;
}

export type StreamState = "connecting" | "live" | ApiError;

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

/** Follows the tags until the function that it returns is called. */
export function follow(tags: string[], listener: Listener): () => void {
  let lastId: string | undefined;
  let heardAt = 0;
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
    timer = window.setTimeout(connect, RETRY_MILLISECONDS[failures++] ?? RETRY_MILLISECONDS.at(-1));
  };
  const expectMore = () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => {
      isReachable.set(false);
      retry("connecting");
    }, SILENCE_MILLISECONDS);
  };
  const read = async (signal: AbortSignal) => {
    if (Date.now() - heardAt > LONGEST_BREAK_MILLISECONDS) lastId = undefined;
    expectMore();
    const { body } = await send(`${API_PATH}/events${queryString({ tag: tags, after: lastId })}`, {
      signal,
    });
    if (!body) return;
    listener.onState?.("live");
    if (!lastId) listener.onStart?.();
    for await (const batch of frames(body, expectMore)) {
      if (signal.aborted) return;
      [heardAt, failures] = [Date.now(), 0];
      for (const frame of batch) {
        const data = field(frame, "data");
        lastId = field(frame, "id") ?? lastId;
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

export function useEvents(tags: string[], listener: Omit<Listener, "onState">): StreamState {
  const [state, setState] = useState<StreamState>("connecting");
  const latest = useLatest(listener);
  const id = JSON.stringify(tags);
  useEffect(
    () =>
      follow(JSON.parse(id) as string[], {
        onEvent: (event) => latest.current.onEvent(event),
        onStart: () => latest.current.onStart?.(),
        onState: setState,
      }),
    [id, latest],
  );
  return state;
}

/** Reloads when an event has one of these tags, at most once in the period. */
export function useReloadOn(tags: string[], reload: () => void, milliseconds = 2000): void {
  const soon = useThrottled(reload, milliseconds);
  useEvents(tags, { onEvent: soon, onStart: soon });
}
