import { api } from "../api/client";
import { useReloadOn } from "../api/events";
import { usePages, useQuery } from "../api/queries";
import { useUser } from "../api/session";
import type { Presence } from "../api/types";
import { FLEET_TAGS, KEY_STATES } from "../lib/fleet";
import { href, oneOf, setQuery, usePlace } from "../lib/router";
import { searchTarget } from "../lib/targets";
import { number, oneLine, plural } from "../lib/text";
import { QueryField } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Empty, Failure, Loading, Notice, Page } from "../ui/Page";
import { Status, type State } from "../ui/Status";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";

const PRESENCES: Presence[] = ["connected", "disconnected", "unknown"];
const USUAL_GRAINS = ["os", "osrelease", "saltversion"];

export function Fleet() {
  const { may } = useUser();
  const { query } = usePlace();
  const search = query.get("search") ?? "";
  const target = searchTarget(search, {
    os: query.get("os"),
    saltversion: query.get("saltversion"),
  });
  const searched = [...search.matchAll(/(?:^|\s)([^\s,@]+):/g)].flatMap(([, grain]) => grain ?? []);
  const grains = [...new Set([...USUAL_GRAINS, ...searched])];
  const filter = {
    target,
    target_type: target ? ("compound" as const) : undefined,
    presence: oneOf(PRESENCES, query.get("presence")),
    key_state: oneOf(KEY_STATES, query.get("key_state")),
    grains: grains.join(","),
  };
  const minions = usePages(filter, (cursor, signal) =>
    api.get("/minions", { query: { ...filter, cursor, limit: 50 }, signal }),
  );
  const counts = useQuery("counts", (signal) => api.get("/counts/minions", { signal }));
  const reload = () => {
    minions.reload();
    counts.reload();
  };
  useReloadOn(FLEET_TAGS, reload, 5000);

  const isFiltered = Boolean(target || filter.presence || filter.key_state);
  const pending = counts.data?.key_state.pending;
  // A target can say nothing of presence or keys, so it would reach more than is listed.
  const isTargetable = !filter.presence && (filter.key_state ?? "accepted") === "accepted";
  const grain = (value: unknown) => (value === undefined ? "" : oneLine(value, 60));
  return (
    <Page
      title="Fleet"
      badge={counts.data && <span class="muted">{plural(counts.data.total, "minion")}</span>}
      actions={
        may.run_minion_jobs &&
        target &&
        isTargetable && (
          <a class="button" href={href(["run"], { target, target_type: "compound" })}>
            <Icon name="play" />
            Run on these
          </a>
        )
      }
    >
      {may.list_keys && pending && (
        <Notice
          tone="busy"
          action={
            <a class="button small" href={href(["keys"], { state: "pending" })}>
              Review
            </a>
          }
        >
          {plural(pending, "key")} {pending === 1 ? "waits" : "wait"} to be accepted.
        </Notice>
      )}
      {!minions.error && !counts.data && <Failure error={counts.error} retry={counts.reload} />}
      {(counts.data ?? !counts.error) && (
        <div class="facets">
          <Facet title="Presence" name="presence" counts={counts.data?.presence} isState />
          <Facet title="Key" name="key_state" counts={counts.data?.key_state} isState />
          <Facet title="OS" name="os" counts={counts.data?.os} />
          <Facet title="Salt version" name="saltversion" counts={counts.data?.saltversion} />
        </div>
      )}
      <div class="card">
        <div class="toolbar">
          <QueryField
            name="search"
            label="Search by id or grain"
            placeholder="web   os_family:Debian   role:db*"
          />
          {isFiltered && (
            <a class="button" href={href(["minions"])}>
              Clear filters
            </a>
          )}
        </div>
        <Table
          label="minions"
          list={minions}
          id={({ id }) => id}
          columns={[
            {
              name: "Minion",
              kind: "main",
              cell: ({ id }) => <a href={href(["minions", id])}>{id}</a>,
            },
            { name: "Presence", cell: ({ presence }) => <Status state={presence} /> },
            { name: "Key", cell: ({ key_state }) => <Status state={key_state} /> },
            {
              name: "OS",
              cell: (minion) =>
                `${grain(minion.grains.os)} ${grain(minion.grains.osrelease)}`.trim() || null,
            },
            { name: "Salt", cell: (minion) => grain(minion.grains.saltversion) || null },
            ...grains.slice(USUAL_GRAINS.length).map((name) => ({
              name,
              cell: (minion: { grains: Record<string, unknown> }) =>
                grain(minion.grains[name]) || null,
            })),
            { name: "Last seen", cell: ({ last_seen }) => <Time at={last_seen} /> },
          ]}
          empty={
            <Empty
              icon="fleet"
              title={isFiltered ? "No minion fits these filters" : "No minions yet"}
            >
              {!isFiltered &&
                "A minion appears here once it has offered its key, if your rules let you see it."}
            </Empty>
          }
        />
      </div>
    </Page>
  );
}

/** Minions choose their grains, so there can be as many values as minions. */
const MOST_VALUES = 50;

interface FacetProps {
  title: string;
  /** Its parameter in the address. */
  name: string;
  counts?: Record<string, number>;
  isState?: boolean;
}

function Facet({ title, name, counts, isState }: FacetProps) {
  const chosen = usePlace().query.get(name);
  const values = Object.entries(counts ?? {}).sort((a, b) => b[1] - a[1]);
  return (
    <section class="card facet" aria-label={title}>
      <h2>{title}</h2>
      {!counts && <Loading />}
      {counts && !values.length && <p class="muted">None to show</p>}
      <ul>
        {values.slice(0, MOST_VALUES).map(([value, count]) => (
          <li key={value}>
            <button
              aria-pressed={chosen === value}
              onClick={() => setQuery({ [name]: chosen === value ? null : value })}
            >
              {isState ? <Status state={value as State} /> : <span class="name">{value}</span>}
              <b>{number(count)}</b>
            </button>
          </li>
        ))}
      </ul>
    </section>
  );
}
