/** Starts jobs and rollouts, and goes to their page. */

import { href, navigate } from "../lib/router";
import { api } from "./client";
import type { JobRequest, RolloutRequest } from "./types";

/** By request, until it has succeeded: sent again from any page, it then runs nothing twice. */
const idempotencyKeys = new Map<string, string>();

async function once<T>(body: unknown, post: (header: { "Idempotency-Key": string }) => Promise<T>) {
  const request = JSON.stringify(body);
  // `crypto.randomUUID` is missing on pages without TLS.
  const key = idempotencyKeys.get(request) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  idempotencyKeys.set(request, key);
  const started = await post({ "Idempotency-Key": key });
  idempotencyKeys.delete(request);
  return started;
}

export async function startJob(body: JobRequest): Promise<void> {
  const { jid } = await once(body, (header) => api.post("/jobs", { body, header }));
  navigate(href(["jobs", jid]));
}

export async function startRollout(body: RolloutRequest): Promise<void> {
  const { id } = await once(body, (header) => api.post("/rollouts", { body, header }));
  navigate(href(["rollouts", id]));
}
