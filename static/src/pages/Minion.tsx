import { useState } from "preact/hooks";
import { api } from "../api/client";
import { useReloadOn } from "../api/events";
import { usePages, useQuery } from "../api/queries";
import { useUser } from "../api/session";
import type { JobSummary } from "../api/types";
import { isOnSeveralMasters } from "../lib/masters";
import { presentIn } from "../lib/outcomes";
import { href } from "../lib/router";
import { UNSCHEDULED } from "../lib/sources";
import { idsTarget, literalGlob } from "../lib/targets";
import { asLabel, clip, number, outline } from "../lib/text";
import { TextField } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Await, Card, Empty, Facts, Page } from "../ui/Page";
import { Status } from "../ui/Status";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Value } from "../ui/Value";
import { JobLink } from "./history/JobLink";
import { StartedBy } from "./history/StartedBy";
import { useMasterFilter } from "./masters/choice";
import { Namesakes } from "./masters/Namesakes";
import { MasterTags, MinionPresence, Warnings } from "./masters/parts";
import { Changes } from "./status/Changes";
import { MinionStatus } from "./status/MinionStatus";

const RECENT_JOBS = 10;
const MOST_GRAINS = 300;

export function Minion({ id }: { id: string }) {
  const { may } = useUser();
  const scope = useMasterFilter();
  const found = useQuery([id, scope], async (signal) => {
    const { items, warnings } = await api.get("/minions", {
      // Salt 3008 splits a glob at commas.
      query: { target: literalGlob(id).replaceAll(",", "?"), grains: "*", ...scope },
      signal,
    });
    return { hosts: items.filter((minion) => minion.id === id), warnings };
  });
  const minion = found.data?.hosts.length === 1 ? found.data.hosts[0] : undefined;
  const { target, targetType } = idsTarget([id]);
  return (
    <Page
      title={id}
      parent={["Fleet", "minions"]}
      badge={minion && <MinionPresence minion={minion} />}
      actions={
        may.run_minion_jobs &&
        minion?.key_state === "accepted" && (
          <a
            class="button primary"
            href={href(["run"], {
              target,
              target_type: targetType,
              masters: minion.masters?.join(","),
            })}
          >
            <Icon name="play" />
            Run here
          </a>
        )
      }
    >
      <Warnings of={found.data} />
      <Await query={found}>
        {({ hosts }) => {
          if (hosts.length > 1) return <Namesakes hosts={hosts} />;
          if (!minion) {
            return (
              <div class="card">
                <Empty icon="fleet" title="There is no such minion, or it is not yours to see" />
              </div>
            );
          }
          const grain = (...names: string[]) =>
            names
              .flatMap((name) => (name in minion.grains ? asLabel(minion.grains[name], 70) : []))
              .join(" ") || null;
          return (
            <div class="stack">
              <Facts
                facts={{
                  "Minion key":
                    may.list_keys && minion.key_state !== "accepted" ? (
                      <a href={href(["keys"], { state: minion.key_state })}>
                        <Status state={minion.key_state} />
                      </a>
                    ) : (
                      <Status state={minion.key_state} />
                    ),
                  Masters: minion.masters && <MasterTags names={minion.masters} />,
                  "Last seen": <Time at={minion.last_seen} />,
                  OS: grain("os", "osrelease"),
                  Kernel: grain("kernel", "kernelrelease"),
                  Salt: grain("saltversion"),
                  Addresses: grain("ipv4"),
                }}
              />
              {minion.key_state === "accepted" && <MinionStatus id={id} />}
              <Changes minion={id} />
              <div class="columns">
                <RecentJobs id={id} masters={minion.masters ?? []} />
                <Grains id={id} grains={minion.grains} />
              </div>
            </div>
          );
        }}
      </Await>
    </Page>
  );
}

/** Only a job whose minions differ has to be asked about this one. */
async function withOutcome(
  job: JobSummary,
  minion: string,
  masters: string[],
  signal: AbortSignal,
) {
  const [only, ...others] = presentIn(job.counts);
  if (others.length === 0 && !isOnSeveralMasters(job))
    return { ...job, outcome: only, ranOn: null };
  const query = { minion: [minion] };
  const { results } = await api.get("/jobs/{jid}", { path: { jid: job.jid }, query, signal });
  const own = results.find(
    ({ master }) => !master || masters.length === 0 || masters.includes(master),
  );
  return { ...job, outcome: own?.outcome, ranOn: results.length > 1 ? own?.master : null };
}

function RecentJobs({ id, masters }: { id: string; masters: string[] }) {
  const scope = useMasterFilter();
  const jobs = usePages([id, scope], async (cursor, signal) => {
    const page = await api.get("/jobs", {
      query: { ...scope, minion: id, source: UNSCHEDULED, limit: RECENT_JOBS, cursor },
      signal,
    });
    return {
      ...page,
      items: await Promise.all(page.items.map((job) => withOutcome(job, id, masters, signal))),
    };
  });
  useReloadOn([`saltgate/job/*/outcome/${literalGlob(id)}`], jobs.reload);
  return (
    <Card
      title="Recent jobs"
      actions={<a href={href(["jobs"], { minion: id, source: "any" })}>All, with scheduled runs</a>}
    >
      <Table
        label="recent jobs"
        list={{ ...jobs, next: undefined }}
        id={({ jid }) => jid}
        columns={[
          {
            name: "Job",
            kind: "main",
            cell: (job) => <JobLink job={job} minion={id} master={job.ranOn} />,
          },
          { name: "Here", cell: (job) => job.outcome && <Status state={job.outcome} /> },
          { name: "Started by", cell: (job) => <StartedBy job={job} /> },
          { name: "Started", cell: ({ started_at }) => <Time at={started_at} /> },
        ]}
        empty={<Empty icon="clock" title="No jobs on this minion, apart from scheduled ones" />}
      />
    </Card>
  );
}

function Grains({ id, grains }: { id: string; grains: Record<string, unknown> }) {
  const [search, setSearch] = useState("");
  const names = Object.keys(grains).sort();
  const fits = (name: string) =>
    `${name}:${outline(grains[name], 10_000).text}`
      .toLowerCase()
      .includes(search.trim().toLowerCase());
  const shown = search ? names.filter(fits) : names;
  return (
    <Card title="Grains" actions={<span class="muted">as the master has cached them</span>}>
      {names.length === 0 ? (
        <Empty icon="info" title="No grains to show">
          The master has none cached, or your rules do not allow <code>grains.items</code> here.
        </Empty>
      ) : (
        <>
          <div class="toolbar">
            <TextField label="Find a grain" value={search} onChange={setSearch} />
          </div>
          <dl class="grains">
            {shown.slice(0, MOST_GRAINS).map((name) => (
              <div key={name}>
                <dt>{clip(name, 200)}</dt>
                <dd>
                  <Value value={grains[name]} name={`${id}-${name}`} />
                </dd>
              </div>
            ))}
          </dl>
          {shown.length === 0 && <Empty icon="info" title="No grain fits" />}
          {shown.length > MOST_GRAINS && (
            <p class="card-body muted">
              Search to find the other {number(shown.length - MOST_GRAINS)}.
            </p>
          )}
        </>
      )}
    </Card>
  );
}
