/** Calls `/api/v1`, typed by the OpenAPI document. The login's cookie goes with each request. */

import { queryString, ROOT_PATH, type Query } from "../lib/address";
import { isRecord, parseJson } from "../lib/json";
import { Store } from "../lib/store";
import type { paths } from "./schema";
import type { Problem } from "./types";

export const API_PATH = `${ROOT_PATH}/api/v1`;
const DEADLINE_MILLISECONDS = 90_000;

/** False from a request that got no answer, until one gets through. */
export const isReachable = new Store(true);
/** Counts how often a session began or ended in this tab. */
export const sessionChanges = new Store(0);
/** Counts the answers that said that the current session is not valid. */
export const refusedSessions = new Store(0);

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status = 0,
    readonly code = "unreachable",
    /** A job that was sent all the same. */
    readonly jid?: string,
    /** The part of the request that is wrong, such as `inputs.version`. */
    readonly field?: string,
  ) {
    super(message);
  }

  /** Whether the same request may well succeed a little later. */
  get isPassing(): boolean {
    if (this.status === 0) return this.code !== "internal";
    return this.status === 408 || this.status >= 429;
  }
}

export const asApiError = (error: unknown): ApiError =>
  error instanceof ApiError
    ? error
    : new ApiError(error instanceof Error ? error.message : String(error), 0, "internal");

type Method = "get" | "post" | "delete";
type Route<M extends Method> = {
  [P in keyof paths]: paths[P] extends Record<M, object>
    ? P extends `/api/v1${infer R}`
      ? R
      : never
    : never;
}[keyof paths];
type Operation<M extends Method, R extends string> = paths[`/api/v1${R}` & keyof paths][M];
type JsonOf<T> = T extends { content: { "application/json": infer Json } } ? Json : undefined;
type Answer<O> = O extends { responses: infer R } ? JsonOf<R[keyof R & (200 | 201 | 204)]> : never;
type Options<O> = (O extends { parameters: infer P }
  ? Pick<P, keyof P & ("path" | "query" | "header")>
  : never) & {
  body?: O extends { requestBody?: infer B } ? JsonOf<B> : never;
  signal?: AbortSignal;
  parse?: (text: string) => unknown;
};

async function refusal(response: Response, changesBefore: number): Promise<ApiError> {
  const body: unknown = await response.json().catch(() => null);
  if (!isRecord(body) || typeof body.code !== "string") {
    isReachable.set(response.status < 502);
    return new ApiError(
      `something in front of the gateway answered ${response.status}`,
      response.status,
      isReachable.value ? "proxy" : "unreachable",
    );
  }
  isReachable.set(true);
  // A 401 says nothing of a session that began after its request was sent.
  if (response.status === 401 && sessionChanges.value === changesBefore)
    refusedSessions.set(refusedSessions.value + 1);
  const { detail, status, code, jid, field } = body as Problem;
  return new ApiError(detail, status, code, jid, field);
}

/** A successful response; anything else is thrown as an `ApiError`. */
export async function send(url: string, init: RequestInit): Promise<Response> {
  const changesBefore = sessionChanges.value;
  let response;
  try {
    response = await fetch(url, { ...init, cache: "no-store" });
  } catch {
    const wasDropped = init.signal?.aborted && (init.signal.reason as Error).name === "AbortError";
    if (!wasDropped) isReachable.set(false);
    throw new ApiError("the gateway does not answer");
  }
  if (!response.ok) throw await refusal(response, changesBefore);
  isReachable.set(true);
  return response;
}

interface AnyOptions {
  path?: Record<string, string>;
  query?: Query;
  header?: Record<string, string>;
  body?: unknown;
  signal?: AbortSignal;
  parse?: (text: string) => unknown;
}

async function request(method: Method, route: string, options: AnyOptions): Promise<unknown> {
  const { path, query, header, body, signal, parse = parseJson } = options;
  const filled = route.replace(/{(\w+)}/g, (_, name: string) =>
    encodeURIComponent(path?.[name] ?? ""),
  );
  const deadline = AbortSignal.timeout(DEADLINE_MILLISECONDS);
  const response = await send(API_PATH + filled + queryString(query), {
    method: method.toUpperCase(),
    headers: { ...(body === undefined ? {} : { "Content-Type": "application/json" }), ...header },
    body: body === undefined ? null : JSON.stringify(body),
    signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
  });
  const text = await response.text().catch(() => {
    throw new ApiError("the gateway's answer was cut off", 0, "cut_off");
  });
  return text ? parse(text) : undefined;
}

function caller<M extends Method>(method: M) {
  return <R extends Route<M>>(route: R, options: Options<Operation<M, R>>) =>
    request(method, route, options) as Promise<Answer<Operation<M, R>>>;
}

export const api = { get: caller("get"), post: caller("post"), delete: caller("delete") };
