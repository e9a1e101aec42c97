import { api } from "../../api/client";
import { useEvents } from "../../api/events";
import { usePages, useQuery } from "../../api/queries";
import type { JobSummary } from "../../api/types";
import { useThrottled } from "../../lib/hooks";
import { countOf, FAILED, OUTCOMES, SILENT } from "../../lib/outcomes";
import { href, navigate, oneOf, setQuery, usePlace } from "../../lib/router";
import { SOURCE_NAMES, SOURCES, UNSCHEDULED } from "../../lib/sources";
import { localTime } from "../../lib/text";
import { TargetText } from "../../ui/CallText";
import { QueryField, SelectField } from "../../ui/Fields";
import { Await, Card, Empty, Page } from "../../ui/Page";
import { CountList, wordFor } from "../../ui/Status";
import { Table } from "../../ui/Table";
import { Time } from "../../ui/Time";
import { Verdict } from "../job/Verdict";
import { MasterFilter, mastersOf, useMasterFilter, useMasterQuery } from "../masters/choice";
import { useMasterColumn, Warnings } from "../masters/parts";
import { JobLink } from "./JobLink";
import { Plot } from "./Plot";
import { boundsOf, iso, RANGE_NAMES, spanOf } from "./span";
import { StartedBy } from "./StartedBy";

const JOB_TAGS = ["salt/job/*/new", "salt/run/*/new", "saltgate/job/*/done"];
const PERIOD_NAMES = {
  minute: "minute",
  ten_minutes: "10 minutes",
  hour: "hour",
  day: "day (UTC)",
};

const SOURCE_OPTIONS = [
  ["", "All but schedules"],
  ["any", "Any"],
  ...SOURCES.map((source) => [source, SOURCE_NAMES[source]] as const),
] as const;
const CHANGES = {
  some: ["Changed something", { changed: true }],
  none: ["Changed nothing", { changed: false, dry_run: false }],
  dry: ["Dry runs", { dry_run: true }],
} as const;
const CHANGE_NAMES = Object.keys(CHANGES) as (keyof typeof CHANGES)[];

export function History() {
  const { query } = usePlace();
  const text = (name: string) => query.get(name)?.trim();
  const filter = { function: text("function"), minion: text("minion"), user: text("user") };
  const outcome = oneOf(OUTCOMES, query.get("outcome"));
  const source = oneOf(["any", ...SOURCES] as const, query.get("source"));
  const changes = oneOf(CHANGE_NAMES, query.get("changes"));
  const parent = text("parent");
  const [task, rollout] = [text("task"), text("rollout")];
  const masterQuery = useMasterQuery();
  const masterColumn = useMasterColumn(mastersOf);
  const listed = {
    ...useMasterFilter(),
    task,
    rollout,
    ...filter,
    outcome,
    parent,
    source: source === "any" ? undefined : source ? [source] : UNSCHEDULED,
    ...(changes && CHANGES[changes][1]),
  };
  const span = spanOf(query);

  const jobs = usePages([listed, span], (cursor, signal) => {
    const { since, until } = boundsOf(span, Date.now());
    // A range has no end, since this clock may be behind the master's.
    const times = { since: iso(since), until: "range" in span ? undefined : iso(until) };
    return api.get("/jobs", { query: { ...listed, ...times, cursor }, signal });
  });
  // The counts cannot be limited to a task or rollout, and a plot of other jobs would mislead.
  const hasPlot = !task && !rollout;
  const trend = useQuery(
    [listed, span],
    async (signal) => {
      const bounds = boundsOf(span, Date.now());
      if (!hasPlot) return { bounds, periods: [], counted_since: null };
      const times = {
        interval: bounds.interval,
        since: iso(bounds.since),
        until: iso(bounds.until),
      };
      return {
        bounds,
        ...(await api.get("/counts/outcomes", { query: { ...listed, ...times }, signal })),
      };
    },
    30_000,
  );
  const reloadJobs = useThrottled(jobs.reload, 2000);
  const reloadTrend = useThrottled(trend.reload, 15_000);
  useEvents(JOB_TAGS, {
    onStart: reloadJobs,
    onEvent: () => {
      reloadJobs();
      reloadTrend();
    },
  });

  const fixed =
    "range" in span
      ? []
      : [
          [
            "fixed",
            `${localTime(new Date(span.since)).slice(5, 16)} to ${localTime(new Date(span.until)).slice(5, 16)}`,
          ] as const,
        ];
  const zoom = (since: number, until: number) =>
    navigate(
      href(["jobs"], {
        ...filter,
        outcome,
        source,
        changes,
        parent,
        ...masterQuery,
        since: iso(since),
        until: iso(until),
      }),
    );
  return (
    <Page
      title="History"
      actions={
        query.size > 0 && (
          <a class="button" href={href(["jobs"])}>
            Clear filters
          </a>
        )
      }
    >
      <div class="filters">
        <SelectField
          label="Time"
          value={"range" in span ? span.range : "fixed"}
          options={[...fixed, ...RANGE_NAMES]}
          onChange={(range) => setQuery({ range, since: null, until: null })}
        />
        <QueryField name="function" label="Function" placeholder="state.apply" />
        <QueryField name="minion" label="Minion" />
        <QueryField name="user" label="User" />
        <SelectField
          label="Outcome"
          value={outcome ?? ""}
          options={[["", "Any"], ...OUTCOMES.map((one) => [one, wordFor(one)] as const)]}
          onChange={(chosen) => setQuery({ outcome: chosen })}
        />
        <SelectField
          label="Source"
          value={source ?? ""}
          options={SOURCE_OPTIONS}
          onChange={(chosen) => setQuery({ source: chosen })}
        />
        <SelectField
          label="Changes"
          value={changes ?? ""}
          options={[["", "Any"], ...CHANGE_NAMES.map((one) => [one, CHANGES[one][0]] as const)]}
          onChange={(chosen) => setQuery({ changes: chosen })}
        />
        {parent && <QueryField name="parent" label="Part of" />}
        {task && <QueryField name="task" label="Task" />}
        {rollout && <QueryField name="rollout" label="Rollout" />}
        <MasterFilter />
      </div>
      <Warnings of={jobs} />
      {hasPlot && (
        <Card
          title="Outcomes over time"
          actions={
            trend.data && (
              <span class="muted">
                results of these jobs, per {PERIOD_NAMES[trend.data.bounds.interval]}
              </span>
            )
          }
        >
          <div class="card-body plot-room">
            <Await query={trend}>
              {({ bounds, periods, counted_since }) => (
                <>
                  <Plot bounds={bounds} periods={periods} onZoom={zoom} />
                  {counted_since && (
                    <p class="hint">
                      Only the newest jobs are counted, from {localTime(new Date(counted_since))}{" "}
                      on.
                    </p>
                  )}
                </>
              )}
            </Await>
          </div>
        </Card>
      )}
      <div class="card">
        <Table
          label="jobs"
          list={jobs}
          id={({ jid }) => jid}
          columns={[
            { name: "Job", kind: "main", cell: (job) => <JobLink job={job} /> },
            {
              name: "Target",
              cell: (job) =>
                job.kind === "minion" ? (
                  <TargetText call={job} />
                ) : (
                  <span class="muted">{job.kind}</span>
                ),
            },
            ...masterColumn,
            { name: "Outcomes", cell: (job) => <Outcomes job={job} /> },
            { name: "Started by", cell: (job) => <StartedBy job={job} /> },
            { name: "Started", cell: ({ started_at }) => <Time at={started_at} isExact /> },
          ]}
          empty={
            <Empty icon="clock" title="No jobs to show">
              Try a longer time range or another source. The filters need whole names, but Function
              also takes a glob.
            </Empty>
          }
        />
      </div>
    </Page>
  );
}

/** The counts, and the verdict where they do not explain why the job is not `ok`. */
function Outcomes({ job }: { job: JobSummary }) {
  const isUnexplained = job.ok === false && countOf(job.counts, [...FAILED, ...SILENT]) === 0;
  return (
    <span class="count-list">
      <CountList counts={job.counts} />
      {isUnexplained && <Verdict job={job} />}
    </span>
  );
}
