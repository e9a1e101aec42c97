/** An orchestration as a tree: its steps, the jobs of each, and their minions' states. */

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { api } from "../../api/client";
import { fetchWorstResults } from "../../api/jobs";
import { ONCE, useQuery, type Loaded } from "../../api/queries";
import type { JobSummary, Step, StepList } from "../../api/types";
import { useThrottled } from "../../lib/hooks";
import { countOf } from "../../lib/outcomes";
import { href } from "../../lib/router";
import { clip, duration, number, plural } from "../../lib/text";
import { TargetText } from "../../ui/CallText";
import { Await, Card, Failure } from "../../ui/Page";
import { Some } from "../../ui/Some";
import { CountList, Status } from "../../ui/Status";
import { Value } from "../../ui/Value";
import { JobLink } from "../history/JobLink";
import { Warnings } from "../masters/parts";
import { Result } from "./Result";

const FIRST_STEPS = 100;
const FIRST_JOBS = 5;
/** The job's own page has all of them. */
const MOST_RESULTS = 5;
/** Each open step loads its jobs' results, so only the first few that need a look open by themselves. */
const MOST_OPENED = 3;
const RUNNING_MILLISECONDS = 2000;
/** A silent minion may still return. */
const ENDED_MILLISECONDS = 15_000;

/**
 * The jobs in the tree are polled. A stream for each would use up the six connections that a
 * browser has for one host.
 */
function useSteps(job: JobSummary): Loaded<StepList> {
  const { jid } = job;
  const load = (signal: AbortSignal) => api.get("/jobs/{jid}/steps", { path: { jid }, signal });
  const steps = useQuery(jid, load, (found) => {
    const { items = [], other_jobs: others = [] } = found ?? {};
    const jobs = [job, ...others, ...items.flatMap((step) => step.jobs)];
    return jobs.some(({ state }) => state === "running")
      ? RUNNING_MILLISECONDS
      : ENDED_MILLISECONDS;
  });
  const reloadSoon = useThrottled(steps.reload, 500);
  useEffect(reloadSoon, [job, reloadSoon]);
  return steps;
}

const isEmpty = ({ items, other_jobs }: StepList) => items.length + other_jobs.length === 0;

/** `children` show the runner's own return, which repeats the steps and so is folded below them. */
export function Steps({ job, children }: { job: JobSummary; children: ComponentChildren }) {
  const steps = useSteps(job);
  const { data } = steps;
  if (!data || isEmpty(data)) {
    return (
      <>
        <Failure error={steps.error} retry={steps.reload} />
        <Warnings of={data} />
        {children}
      </>
    );
  }
  const { items, total } = data;
  const ended = items.filter(({ state }) => state !== "running" && state !== "unknown").length;
  // A failure that no step explains is in the return.
  const isExplained = job.ok !== false || items.some(({ state }) => state === "failed");
  return (
    <>
      <Warnings of={data} />
      <Card
        title={items.length > 0 ? "Steps" : "Jobs that it started"}
        actions={
          total !== null && (
            <span class="muted">
              {number(ended)} of {number(total)} ended
            </span>
          )
        }
      >
        <div class="card-body">
          <Await query={steps}>{(found) => <Tree jid={job.jid} steps={found} />}</Await>
        </div>
      </Card>
      {items.length > 0 && isExplained
        ? job.state === "done" && <WholeReturn>{children}</WholeReturn>
        : children}
    </>
  );
}

function WholeReturn({ children }: { children: ComponentChildren }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <p>
        <button class="link" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          {isOpen ? "Hide" : "Show"} the runner's whole return
        </button>
      </p>
      {isOpen && children}
    </>
  );
}

function Tree({ jid, steps }: { jid: string; steps: StepList }) {
  const { items, other_jobs: others } = steps;
  const notable = items.filter(({ state }) => state === "failed" || state === "running");
  const opened = notable.slice(0, MOST_OPENED);
  return (
    <div class="state-run">
      <Some items={items} step={FIRST_STEPS} noun="step">
        {(step) => (
          <StepBranch
            key={`${step.id} ${step.function} ${step.started_at ?? items.indexOf(step)}`}
            step={step}
            opensItself={opened.includes(step)}
          />
        )}
      </Some>
      {items.length > 0 && others.length > 0 && (
        <p class="muted">Jobs that could not be matched to a step:</p>
      )}
      <ChildJobs jobs={others} />
      {steps.jobs_truncated && (
        <p class="muted">
          Only the newest jobs are here.{" "}
          <a href={href(["jobs"], { parent: jid, range: "30d" })}>The history has all of them.</a>
        </p>
      )}
    </div>
  );
}

function StepBranch({ step, opensItself }: { step: Step; opensItself: boolean }) {
  const [chosen, setChosen] = useState<boolean>();
  const isOpen = chosen ?? opensItself;
  const { started_at: start, ended_at: end } = step;
  const counts: Record<string, number> = {};
  for (const [outcome, count] of step.jobs.flatMap((job) => Object.entries(job.counts)))
    counts[outcome] = (counts[outcome] ?? 0) + count;
  return (
    <details
      class="state"
      open={isOpen}
      onToggle={({ currentTarget: { open } }) => open !== isOpen && setChosen(open)}
    >
      <summary>
        <Status state={step.state === "succeeded" && step.changed ? "changed" : step.state} />
        <strong>{clip(step.id, 200)}</strong>
        <code class="muted">{clip(step.function, 80)}</code>
        {step.guessed && <span class="tag">a guess</span>}
        <span class="count-list end">
          {step.jobs.length > 0 && <CountList counts={counts} />}
          {start && end && (
            <span class="muted">{duration((Date.parse(end) - Date.parse(start)) / 1000)}</span>
          )}
        </span>
      </summary>
      {isOpen && (
        <div class="state-run branch">
          {step.guessed && (
            <p class="muted">
              The gateway inferred this step from Salt's events. It does not know when the step
              ended, and guessed its jobs from their calls.
            </p>
          )}
          {step.comment && <Value value={step.comment} name="comment" />}
          {!step.comment && step.jobs.length === 0 && (
            <p class="muted">No job of this step is known.</p>
          )}
          <ChildJobs jobs={step.jobs} />
        </div>
      )}
    </details>
  );
}

function ChildJobs({ jobs }: { jobs: JobSummary[] }) {
  // A step in batches has a job for each, and the one that went wrong must not be the 40th.
  const rank = ({ ok }: JobSummary) => [false, null, true].indexOf(ok);
  return (
    <Some items={jobs.toSorted((a, b) => rank(a) - rank(b))} step={FIRST_JOBS} noun="job">
      {(job) => (
        <div key={job.jid} class="minion-run">
          <p class="result-head">
            <JobLink job={job} />
            {job.kind === "minion" && (
              <span>
                <span class="muted">on</span> <TargetText call={job} />
              </span>
            )}
            {job.parent_guessed && <span class="tag">probably part of this</span>}
          </p>
          {job.kind === "runner" ? <InnerRunner job={job} /> : <ChildResults job={job} />}
        </div>
      )}
    </Some>
  );
}

function InnerRunner({ job }: { job: JobSummary }) {
  return (
    <Await query={useSteps(job)}>
      {(steps) => (
        <div class="stack">
          {!isEmpty(steps) && <Tree jid={job.jid} steps={steps} />}
          {steps.items.length === 0 && <ChildResults job={job} />}
        </div>
      )}
    </Await>
  );
}

function ChildResults({ job }: { job: JobSummary }) {
  const load = (signal: AbortSignal) => fetchWorstResults(job, MOST_RESULTS, signal);
  const loaded = useQuery([job.jid, job.counts, job.data_deleted], load, (results) =>
    job.state === "running" && results?.some(({ progress }) => progress)
      ? RUNNING_MILLISECONDS
      : ONCE,
  );
  const total = countOf(job.counts);
  return (
    <Await query={loaded}>
      {(results) => (
        <div class="state-run">
          {results.map((result) => (
            <div key={result.minion} class="minion-run" role="group" aria-label={result.minion}>
              <p class="result-head">
                <span class="member">{result.minion}</span>
                <Status state={result.outcome} />
              </p>
              <div class="stack">
                <Result result={result} />
              </div>
            </div>
          ))}
          {total > results.length && (
            <a href={href(["jobs", job.jid])}>See all {plural(total, "minion")}</a>
          )}
        </div>
      )}
    </Await>
  );
}
