import { useEffect, useMemo } from "preact/hooks";
import { api } from "../../api/client";
import { useReloadOn } from "../../api/events";
import { useQuery, USUAL_MILLISECONDS } from "../../api/queries";
import { useUser } from "../../api/session";
import type { Rollout } from "../../api/types";
import { minionKey } from "../../lib/masters";
import { countOf, MINION_STATES } from "../../lib/outcomes";
import { href, navigate, oneOf, setQuery, usePlace } from "../../lib/router";
import { literalGlob } from "../../lib/targets";
import { clip, duration, number, plural } from "../../lib/text";
import { argumentsText, TargetText } from "../../ui/CallText";
import { Grid } from "../../ui/Grid";
import { Await, Card, Facts, Page } from "../../ui/Page";
import { Rows } from "../../ui/Rows";
import { OutcomeFilter, Progress, Status } from "../../ui/Status";
import { Time } from "../../ui/Time";
import { MasterParts, MinionName, Warnings } from "../masters/parts";
import { hasDryRun } from "../run/draft";
import { taskFacts } from "../tasks/TaskFacts";
import { Banner } from "./Banner";
import { pageOf, RolloutLink } from "./links";
import { countsOf, hasEnded, toMember, type Member } from "./members";
import { RolloutVerdict } from "./RolloutVerdict";
import { Stages } from "./Stages";
import { Steering } from "./Steering";

/** A minion's return is no event of its rollout's, and a late one may come in any state. */
const pollPeriod = (rollout?: Rollout) =>
  rollout && hasEnded(rollout) && rollout.retryable.may_still_run === 0 ? USUAL_MILLISECONDS : 2000;

export function RolloutPage({ id }: { id: string }) {
  const path = { id };
  const loaded = useQuery(id, (signal) => api.get("/rollouts/{id}", { path, signal }), pollPeriod);
  const rollout = loaded.data;
  // The first page is shown without waiting for the others, which follow when a count changes.
  const later = useQuery(rollout?.next_cursor, async (signal) => {
    const results = [];
    for (let cursor = rollout?.next_cursor; cursor;) {
      const page = await api.get("/rollouts/{id}", { path, query: { cursor }, signal });
      results.push(...page.results);
      cursor = page.next_cursor;
    }
    return results;
  });
  const tally = JSON.stringify(rollout && countsOf(rollout));
  const { reload: reloadLater } = later;
  useEffect(reloadLater, [reloadLater, tally]);
  const reload = () => {
    loaded.reload();
    later.reload();
  };
  useReloadOn([`saltgate/rollout/${literalGlob(id)}/*`], reload, rollout?.next_cursor ? 3000 : 300);
  const members = useMemo(
    () =>
      rollout
        ? [...rollout.results, ...(later.data ?? [])]
            .map((result) => toMember(result, hasEnded(rollout)))
            .sort((a, b) => a.batch - b.batch)
        : [],
    [rollout, later.data],
  );

  return (
    <Page
      title={rollout ? clip(rollout.task ?? rollout.function, 80) : "Rollout"}
      parent={["Rollouts", "rollouts"]}
      badge={
        rollout && (
          <span class="verdict" role="status">
            <RolloutVerdict rollout={rollout} />
            {rollout.kwargs.test === true && hasDryRun({ ...rollout, kind: "minion" }) && (
              <span class="tag">dry run</span>
            )}
          </span>
        )
      }
      actions={rollout && <Steering rollout={rollout} members={members} onChange={reload} />}
    >
      <Await query={{ ...loaded, error: loaded.error ?? later.error, reload }}>
        {(rollout) => (
          <div class="stack">
            <RolloutFacts rollout={rollout} />
            <Banner rollout={rollout} members={members} />
            <Warnings of={rollout} />
            <MasterParts parts={rollout.masters} />
            <Stages rollout={rollout} members={members} />
            <Members rollout={rollout} members={members} />
          </div>
        )}
      </Await>
    </Page>
  );
}

function RolloutFacts({ rollout }: { rollout: Rollout }) {
  const { check, retry_of: retryOf, retried_by: retries } = rollout;
  const sent = `${number(rollout.batch)} of ${number(rollout.batches)} sent`;
  const isEven = rollout.plan.length === 1 && !rollout.group_by;
  return (
    <Facts
      facts={{
        ...taskFacts(rollout),
        Target: <TargetText call={rollout} />,
        Arguments: argumentsText(rollout, 1) ? <code>{argumentsText(rollout, 600)}</code> : null,
        Batches: (
          <a href={href(["jobs"], { rollout: rollout.id, range: "30d" })}>
            {sent}
            {isEven && `, ${plural(rollout.batch_size, "minion")} each`}
          </a>
        ),
        "Grouped by": rollout.group_by && <code>{rollout.group_by}</code>,
        Check: check && (
          <>
            <code>{`${check.function} ${argumentsText(check, 200)}`.trim()}</code>
            {"expect" in check && (
              <>
                {" "}
                returns <code>{clip(JSON.stringify(check.expect), 80)}</code>
              </>
            )}
            <span class="muted"> within {duration(check.timeout_seconds)}</span>
          </>
        ),
        "Wait between": rollout.batch_wait_seconds ? duration(rollout.batch_wait_seconds) : null,
        "Failures allowed": number(rollout.max_failures),
        User: rollout.user,
        Started: <Time at={rollout.started_at} isExact />,
        "Retry of": retryOf && <RolloutLink id={retryOf} />,
        "Retried in":
          retries.length > 0 ? (
            <span class="count-list">
              {retries.map((id) => (
                <RolloutLink key={id} id={id} />
              ))}
            </span>
          ) : null,
      }}
    />
  );
}

function Members({ rollout, members }: { rollout: Rollout; members: Member[] }) {
  const user = useUser();
  const outcome = oneOf(MINION_STATES, usePlace().query.get("outcome"));
  const shown = useMemo(
    () => members.filter((member) => !outcome || member.outcome === outcome),
    [members, outcome],
  );
  const counts = countsOf(rollout);
  const open = (member: Member) => {
    const page = pageOf(user, member);
    if (page) navigate(page);
  };
  return (
    <>
      <section class="card card-body stack" aria-label="Outcomes">
        <OutcomeFilter
          counts={counts}
          chosen={outcome}
          onChoose={(chosen) => setQuery({ outcome: chosen })}
        />
        <Progress counts={counts} />
        <Grid cells={shown} total={outcome ? shown.length : countOf(counts)} onOpen={open} />
      </section>
      <Card title="Minions">
        <Rows label="Minions in the order of their batches" items={shown} id={minionKey}>
          {(member) => (
            <a class="row" href={pageOf(user, member)}>
              <MinionName of={member} />
              <Status state={member.outcome} />
              <span class="muted">{describe(member)}</span>
            </a>
          )}
        </Rows>
      </Card>
    </>
  );
}

function describe({ batch, group, jid, reason, check, retried_in: retry }: Member): string {
  return [
    `Batch ${number(batch)}${group === null ? "" : `, in ${group}`}.`,
    retry && "Retried since.",
    check?.state === "passed" && "The check passed.",
    jid && reason,
  ]
    .filter(Boolean)
    .join(" ");
}
