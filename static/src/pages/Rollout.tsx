import { useMemo, useState } from "preact/hooks";
import { api } from "../api/client";
import { useReloadOn } from "../api/events";
import { useAction, useQuery } from "../api/queries";
import { owns, useUser } from "../api/session";
import type { Rollout } from "../api/types";
import { useInterval } from "../lib/hooks";
import { countOf, isOpen, OPEN, OUTCOMES } from "../lib/outcomes";
import { href, navigate, oneOf, setQuery, usePlace } from "../lib/router";
import { literalGlob } from "../lib/targets";
import { clip, duration, number, plural } from "../lib/text";
import { argumentsText, Names, TargetText } from "../ui/CallText";
import { Confirm } from "../ui/Dialog";
import { Grid } from "../ui/Grid";
import { Icon } from "../ui/Icon";
import { Await, Card, Facts, Failure, Notice, Page } from "../ui/Page";
import { Rows } from "../ui/Rows";
import { OutcomeFilter, Progress, Status } from "../ui/Status";
import { Time } from "../ui/Time";

type Member = Rollout["results"][number];

const isOut = ({ jid, outcome }: Member) => jid !== null && isOpen(outcome);

/** A minion's return is in the job of its batch. */
const pageOf = ({ jid, minion }: Member) =>
  jid ? href(["jobs", jid], { minion }) : href(["minions", minion]);

export function RolloutPage({ id }: { id: string }) {
  const path = { id };
  const loaded = useQuery(id, (signal) => api.get("/rollouts/{id}", { path, signal }));
  const rollout = loaded.data;
  // The first page is shown without waiting for the others.
  const later = useQuery(rollout?.next_cursor, async (signal) => {
    const members = [];
    for (let cursor = rollout?.next_cursor; cursor;) {
      const page = await api.get("/rollouts/{id}", { path, query: { cursor }, signal });
      members.push(...page.results);
      cursor = page.next_cursor;
    }
    return members;
  });
  const reload = () => {
    loaded.reload();
    later.reload();
  };
  useReloadOn([`saltgate/rollout/${literalGlob(id)}/*`], reload, rollout?.next_cursor ? 3000 : 300);
  const members = useMemo(
    () => [...(rollout?.results ?? []), ...(later.data ?? [])],
    [rollout, later.data],
  );
  // The end of a batch has no event of the rollout's own, unless another batch follows at once.
  useInterval(() => members.some(isOut) && reload(), 2000);

  return (
    <Page
      title={rollout ? clip(rollout.function, 80) : "Rollout"}
      parent={["Rollouts", "rollouts"]}
      badge={
        rollout && (
          <span role="status">
            <Status state={rollout.state} />
          </span>
        )
      }
      actions={rollout && <Steering rollout={rollout} members={members} onChange={reload} />}
    >
      <Await query={{ ...loaded, error: loaded.error ?? later.error, reload }}>
        {(rollout) => <Details rollout={rollout} members={members} />}
      </Await>
    </Page>
  );
}

function Details({ rollout, members }: { rollout: Rollout; members: Member[] }) {
  const outcome = oneOf(OUTCOMES, usePlace().query.get("outcome"));
  const shown = useMemo(
    () => members.filter((member) => !outcome || member.outcome === outcome),
    [members, outcome],
  );
  const batches = useMemo(
    () => [...new Set(members.flatMap(({ jid }) => jid ?? []))].sort(),
    [members],
  );
  const total = countOf(rollout.counts);
  return (
    <div class="stack">
      <Facts
        facts={{
          Target: <TargetText call={rollout} />,
          Arguments: argumentsText(rollout, 1) ? <code>{argumentsText(rollout, 600)}</code> : null,
          Batches: `${number(batches.length)} of ${number(Math.ceil(total / rollout.batch_size))} sent, ${plural(rollout.batch_size, "minion")} each`,
          "Wait between": rollout.batch_wait_seconds ? duration(rollout.batch_wait_seconds) : null,
          "Failures allowed": number(rollout.max_failures),
          User: rollout.user,
          Started: <Time at={rollout.started_at} isExact />,
        }}
      />
      {rollout.reason && (
        <Notice tone={rollout.state === "halted" ? "bad" : "quiet"}>{rollout.reason}</Notice>
      )}
      {rollout.unconfirmed.length > 0 && (
        <Notice tone="warn">
          Whether the job went out to these is unknown. They may have run it, and are not sent it
          again: <Names names={rollout.unconfirmed} most={20} />
        </Notice>
      )}
      <section class="card card-body stack" aria-label="Outcomes">
        <OutcomeFilter
          counts={rollout.counts}
          chosen={outcome}
          onChoose={(chosen) => setQuery({ outcome: chosen })}
        />
        <Progress counts={rollout.counts} />
        <Grid
          cells={shown}
          total={outcome ? shown.length : total}
          onOpen={(member) => navigate(pageOf(member))}
        />
      </section>
      <Card title="Minions">
        <Rows
          label="Minions in the order of their batches"
          items={shown}
          id={({ minion }) => minion}
        >
          {(member) => (
            <a class="row" href={pageOf(member)}>
              <strong>{member.minion}</strong>
              <Status state={member.outcome} />
              <span class="muted">
                {member.jid && `Batch ${number(batches.indexOf(member.jid) + 1)}. `}
                {member.reason}
              </span>
            </a>
          )}
        </Rows>
      </Card>
    </div>
  );
}

function Steering({
  rollout,
  members,
  onChange,
}: {
  rollout: Rollout;
  members: Member[];
  onChange: () => void;
}) {
  const user = useUser();
  const [asking, setAsking] = useState<"resume" | "cancel">();
  const pausing = useAction();
  const { id, state } = rollout;
  if (!(owns(user, rollout) || user.full_rights) || (state !== "running" && state !== "paused"))
    return null;

  const steer = (step: "pause" | "resume" | "cancel") => () =>
    api.post(`/rollouts/{id}/${step}`, { path: { id } }).finally(onChange);
  const out = members.filter(isOut).length;
  const unsent = plural(countOf(rollout.counts, OPEN) - out, "minion");
  const close = () => setAsking(undefined);
  return (
    <>
      <Failure error={pausing.error} />
      <button
        class="button"
        disabled={pausing.isBusy}
        onClick={() => (state === "running" ? pausing.run(steer("pause")) : setAsking("resume"))}
      >
        <Icon name={state === "running" ? "pause" : "play"} />
        {state === "running" ? "Pause" : "Resume…"}
      </button>
      <button class="button" onClick={() => setAsking("cancel")}>
        <Icon name="stop" />
        Cancel…
      </button>
      {asking === "resume" && (
        <Confirm
          title="Resume this rollout?"
          verb="Resume the rollout"
          action={steer("resume")}
          onClose={close}
        >
          <p>
            It goes on to run <code>{rollout.function}</code> on {unsent}.
          </p>
        </Confirm>
      )}
      {asking === "cancel" && (
        <Confirm
          title="Cancel this rollout?"
          verb="Cancel the rollout"
          isDanger
          action={steer("cancel")}
          onClose={close}
        >
          <p>
            {unsent} will never be sent <code>{rollout.function}</code>, and the rollout cannot be
            resumed.
          </p>
          {out > 0 && (
            <p>
              The batch that is out runs to its end on {plural(out, "minion")}. To kill it, cancel
              its job.
            </p>
          )}
        </Confirm>
      )}
    </>
  );
}
