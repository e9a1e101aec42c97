/** Starts jobs and rollouts, and goes to their page. */

import { href, navigate } from "../lib/router";
import { inWordsOfALine } from "./arguments";
import { api, asApiError } from "./client";
import { onSessionEnd } from "./session";
import type { JobRequest, RetryRequest, RolloutRequest, TaskRequest } from "./types";

/** After this, the same request is taken as a wish to run it again. */
const RETRY_MS = 600_000;

/** By request, until it has succeeded: sent again from any page, it then runs nothing twice. */
const attempts = new Map<string, { key: string; until: number; jid?: string }>();
onSessionEnd(() => attempts.clear());

async function once<T>(body: unknown, post: (header: { "Idempotency-Key": string }) => Promise<T>) {
  const request = JSON.stringify(body);
  let attempt = attempts.get(request);
  if (!attempt || attempt.until < Date.now()) {
    // `crypto.randomUUID` is missing on pages without TLS.
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    attempt = { key, until: Date.now() + RETRY_MS };
    attempts.set(request, attempt);
  }
  try {
    const started = await post({ "Idempotency-Key": attempt.key });
    attempts.delete(request);
    return started;
  } catch (error) {
    const failure = asApiError(error);
    attempt.jid ??= failure.jid;
    failure.message = inWordsOfALine(failure.message);
    throw failure;
  }
}

/** Whoever has seen the job that a failed request started means a new one by sending it again. */
export function forgetAttempt(jid: string): void {
  for (const [request, attempt] of attempts) if (attempt.jid === jid) attempts.delete(request);
}

export async function startJob(body: JobRequest): Promise<void> {
  const { jid } = await once(body, (header) => api.post("/jobs", { body, header }));
  navigate(href(["jobs", jid]));
}

export async function startRollout(body: RolloutRequest): Promise<void> {
  const { id } = await once(body, (header) => api.post("/rollouts", { body, header }));
  navigate(href(["rollouts", id]));
}

export async function retryRollout(id: string, body: RetryRequest): Promise<void> {
  const retry = await once(["retry", id, body], (header) =>
    api.post("/rollouts/{id}/retry", { path: { id }, body, header }),
  );
  navigate(href(["rollouts", retry.id]));
}

export async function startTask(name: string, body: TaskRequest): Promise<void> {
  const run = await once(["task", name, body], (header) =>
    api.post("/tasks/{name}/run", { path: { name }, body, header }),
  );
  navigate(href("jid" in run ? ["jobs", run.jid] : ["rollouts", run.id]));
}
