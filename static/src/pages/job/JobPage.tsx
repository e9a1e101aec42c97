import { useEffect, useMemo } from "preact/hooks";
import type { JobSummary } from "../../api/types";
import { countOf, OUTCOMES } from "../../lib/outcomes";
import { href, oneOf, setQuery, usePlace } from "../../lib/router";
import { SOURCE_NAMES } from "../../lib/sources";
import { useStore } from "../../lib/store";
import { clip, number } from "../../lib/text";
import { argumentsText, TargetText } from "../../ui/CallText";
import { QueryField, Segments } from "../../ui/Fields";
import { Grid } from "../../ui/Grid";
import { Await, Empty, Facts, Page } from "../../ui/Page";
import { OutcomeFilter, Progress, Status } from "../../ui/Status";
import { Time } from "../../ui/Time";
import { MasterParts, Warnings } from "../masters/parts";
import { RolloutLink } from "../rollouts/links";
import { taskFacts } from "../tasks/TaskFacts";
import type { Entry } from "./groups";
import { EntryRows, GroupList } from "./GroupList";
import { JobActions } from "./JobActions";
import { ResultDialog } from "./Result";
import { RunProgress } from "./RunProgress";
import { Steps } from "./Steps";
import { JobTracker } from "./tracker";
import { Verdict } from "./Verdict";

const open = ({ minion, master }: Entry) => setQuery({ minion, master });

export function JobPage({ jid }: { jid: string }) {
  const tracker = useMemo(() => new JobTracker(jid), [jid]);
  useEffect(() => tracker.start(), [tracker]);
  const { job, entries, isWhole, error } = useStore(tracker.view);
  const { query } = usePlace();
  const [opened, master] = [query.get("minion"), query.get("master")];
  const isOpened = (entry: Entry) =>
    entry.minion === opened && (!entry.master || !master || entry.master === master);
  const results = job && (
    <Results tracker={tracker} job={job} entries={entries} isWhole={isWhole} />
  );
  return (
    <Page
      title={job ? clip((job.is_check ? null : job.task) ?? job.function, 80) : "Job"}
      parent={["History", "jobs"]}
      badge={
        job && (
          <span class="verdict" role="status">
            <Verdict job={job} />
            {job.dry_run && <span class="tag">dry run</span>}
          </span>
        )
      }
      actions={job && <JobActions job={job} entries={entries} isWhole={isWhole} />}
    >
      <Await query={{ data: job, error, isStale: false, reload: tracker.reload }}>
        {(job) => (
          <div class="stack">
            <Facts
              facts={{
                ...taskFacts(job),
                [job.kind === "minion" ? "Target" : "Kind"]:
                  job.kind === "minion" ? <TargetText call={job} /> : job.kind,
                Arguments: argumentsText(job, 1) ? <code>{argumentsText(job, 600)}</code> : null,
                User: clip(job.user, 80) || null,
                Source: SOURCE_NAMES[job.source],
                Schedule: clip(job.schedule ?? "", 80) || null,
                [job.parent_guessed ? "Probably part of" : "Part of"]: job.parent && (
                  <a href={href(["jobs", job.parent])}>
                    <code>{job.parent}</code>
                  </a>
                ),
                [job.is_check ? "A check of" : "A batch of"]: job.rollout && (
                  <RolloutLink id={job.rollout} />
                ),
                Started: <Time at={job.started_at} isExact />,
                Jid: <code>{job.jid}</code>,
              }}
            />
            {job.arguments_hidden && (
              <p class="muted">Its arguments are hidden, since this is someone else's job.</p>
            )}
            {job.arguments_gone && (
              <p class="muted">
                {job.data_deleted
                  ? "Its arguments and returns have been deleted."
                  : "Its secret arguments are no longer stored. To run it again, enter them again."}
              </p>
            )}
            <Warnings of={job} />
            <MasterParts parts={job.masters} />
            {job.kind === "runner" ? <Steps job={job}>{results}</Steps> : results}
          </div>
        )}
      </Await>
      {job && opened !== null && (
        <ResultDialog
          jid={jid}
          minion={opened}
          master={master}
          outcome={entries.find(isOpened)?.outcome}
          isMinion={job.kind === "minion"}
          onClose={() => setQuery({ minion: null, master: null })}
        />
      )}
    </Page>
  );
}

function Results({
  tracker,
  job,
  entries,
  isWhole,
}: {
  tracker: JobTracker;
  job: JobSummary;
  entries: Entry[];
  isWhole: boolean;
}) {
  const { query } = usePlace();
  const outcome = oneOf(OUTCOMES, query.get("outcome"));
  const find = query.get("find")?.trim().toLowerCase() ?? "";
  const view = oneOf(["minions"], query.get("view")) ?? "";
  const shown = useMemo(
    () =>
      entries.filter(
        (entry) =>
          (!outcome || entry.outcome === outcome) && entry.minion.toLowerCase().includes(find),
      ),
    [entries, outcome, find],
  );
  const total = countOf(job.counts);
  return (
    <>
      {job.kind === "minion" && total > 0 && (
        <section class="card card-body stack" aria-label="Outcomes">
          <OutcomeFilter
            counts={job.counts}
            chosen={outcome}
            onChoose={(chosen) => setQuery({ outcome: chosen })}
          />
          {job.state === "running" && <Progress counts={job.counts} />}
          <Grid
            cells={shown}
            total={isWhole || outcome || find ? shown.length : total}
            onOpen={open}
          />
        </section>
      )}
      <RunProgress tracker={tracker} entries={shown} onOpen={open} />
      {total > 1 && (
        <div class="results-head">
          <h2>Results</h2>
          <Segments
            label="View"
            value={view}
            options={[
              ["", "Grouped"],
              ["minions", "By minion"],
            ]}
            onChange={(to) => setQuery({ view: to })}
          />
          {!isWhole && (
            <Status state="running">
              loaded {number(entries.length)} of {number(total)}
            </Status>
          )}
          <QueryField name="find" label="Find a minion" />
        </div>
      )}
      {total <= 1 && <h2 class="unseen">Results</h2>}
      {shown.length === 0 ? (
        <div class="card">
          <Empty
            icon="fleet"
            title={
              total > 0 ? "No minion matches these filters" : "No minion is known to have this job"
            }
          />
        </div>
      ) : view ? (
        <div class="card">
          <EntryRows entries={shown} onOpen={open} />
        </div>
      ) : (
        <GroupList tracker={tracker} entries={shown} onOpen={open} />
      )}
    </>
  );
}
