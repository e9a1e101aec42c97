import { api } from "../../api/client";
import { useEvents } from "../../api/events";
import { usePages, useQuery } from "../../api/queries";
import { useThrottled } from "../../lib/hooks";
import { OUTCOMES } from "../../lib/outcomes";
import { href, navigate, oneOf, setQuery, usePlace } from "../../lib/router";
import { clip, localTime } from "../../lib/text";
import { TargetText } from "../../ui/CallText";
import { QueryField, SelectField } from "../../ui/Fields";
import { Await, Card, Empty, Page } from "../../ui/Page";
import { CountList, wordFor } from "../../ui/Status";
import { Table } from "../../ui/Table";
import { Time } from "../../ui/Time";
import { JobLink } from "./JobLink";
import { Plot } from "./Plot";
import { boundsOf, iso, RANGE_NAMES, spanOf } from "./span";

const JOB_TAGS = ["salt/job/*/new", "salt/run/*/new", "saltgate/job/*/done"];
const PERIOD_NAMES = {
  minute: "minute",
  ten_minutes: "10 minutes",
  hour: "hour",
  day: "day (UTC)",
};

export function History() {
  const { query } = usePlace();
  const text = (name: string) => query.get(name)?.trim();
  const filter = { function: text("function"), minion: text("minion"), user: text("user") };
  const outcome = oneOf(OUTCOMES, query.get("outcome"));
  const span = spanOf(query);

  const jobs = usePages([filter, outcome, span], (cursor, signal) => {
    const { since, until } = boundsOf(span, Date.now());
    // A range has no end, since this clock may be behind the master's.
    const times = { since: iso(since), until: "range" in span ? undefined : iso(until) };
    return api.get("/jobs", { query: { ...filter, ...times, outcome, cursor }, signal });
  });
  const trend = useQuery([filter, span], async (signal) => {
    const bounds = boundsOf(span, Date.now());
    const times = { interval: bounds.interval, since: iso(bounds.since), until: iso(bounds.until) };
    return {
      bounds,
      ...(await api.get("/counts/outcomes", { query: { ...filter, ...times }, signal })),
    };
  });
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
    navigate(href(["jobs"], { ...filter, outcome, since: iso(since), until: iso(until) }));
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
      </div>
      <Card
        title="Outcomes over time"
        actions={
          trend.data && (
            <span class="muted">results per {PERIOD_NAMES[trend.data.bounds.interval]}</span>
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
                    Only the newest jobs are counted, from {localTime(new Date(counted_since))} on.
                  </p>
                )}
              </>
            )}
          </Await>
        </div>
      </Card>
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
            { name: "Outcomes", cell: ({ counts }) => <CountList counts={counts} /> },
            { name: "User", cell: ({ user }) => clip(user, 40) },
            { name: "Started", cell: ({ started_at }) => <Time at={started_at} isExact /> },
          ]}
          empty={
            <Empty icon="clock" title="No jobs to show">
              A longer time may have some. The filters take whole names.
            </Empty>
          }
        />
      </div>
    </Page>
  );
}
