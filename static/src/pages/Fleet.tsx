import { api } from "../api/client";
import { useReloadOn } from "../api/events";
import { usePages, useQuery } from "../api/queries";
import { useUser } from "../api/session";
import type { Minion, Presence } from "../api/types";
import { FLEET_TAGS, KEY_STATES } from "../lib/fleet";
import { href, oneOf, setQuery, usePlace } from "../lib/router";
import { readSearch } from "../lib/search";
import { asLabel, number, plural } from "../lib/text";
import { QueryField } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Empty, Failure, Loading, Notice, Page } from "../ui/Page";
import { SearchHelp } from "../ui/SearchHelp";
import { Status, type State } from "../ui/Status";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { MasterFilter, minionPage, useMasterFilter, useMasterQuery } from "./masters/choice";
import { MinionPresence, useMasterColumn, Warnings } from "./masters/parts";

const PRESENCES: Presence[] = ["connected", "disconnected", "unknown"];
const USUAL_GRAINS = ["os", "osrelease", "saltversion"];

export function Fleet() {
  const { may } = useUser();
  const { query } = usePlace();
  const search = query.get("search") ?? "";
  const { target, grains: searched } = readSearch(search, {
    os: query.get("os"),
    saltversion: query.get("saltversion"),
  });
  const grains = [...new Set([...USUAL_GRAINS, ...searched])];
  const [scope, masterQuery] = [useMasterFilter(), useMasterQuery()];
  const masterColumn = useMasterColumn(({ masters }: Minion) => masters);
  const chosen = {
    ...scope,
    target,
    target_type: target ? ("compound" as const) : undefined,
    presence: oneOf(PRESENCES, query.get("presence")),
    key_state: oneOf(KEY_STATES, query.get("key_state")),
  };
  const filter = { ...chosen, grains: grains.join(",") };
  const isFiltered = Boolean(target || filter.presence || filter.key_state);
  const minions = usePages(filter, (cursor, signal) =>
    api.get("/minions", { query: { ...filter, cursor, limit: 50 }, signal }),
  );
  const counts = useQuery(scope, (signal) => api.get("/counts/minions", { query: scope, signal }));
  const matches = useQuery(chosen, async (signal) =>
    isFiltered ? (await api.get("/counts/minions", { query: chosen, signal })).total : undefined,
  );
  const reload = () => {
    matches.reload();
    minions.reload();
    counts.reload();
  };
  useReloadOn(FLEET_TAGS, reload, 5000);

  const pending = counts.data?.key_state.pending;
  // A target can say nothing of presence or keys, so it would reach more than is listed.
  const isTargetable = !filter.presence && (filter.key_state ?? "accepted") === "accepted";
  const grain = (value: unknown) => (value === undefined ? "" : asLabel(value, 60));
  return (
    <Page
      title="Fleet"
      badge={counts.data && <span class="muted">{plural(counts.data.total, "minion")}</span>}
      actions={
        may.run_minion_jobs &&
        target &&
        isTargetable &&
        !minions.isStale &&
        Boolean(minions.data?.length) && (
          <a
            class="button"
            href={href(["run"], { target, target_type: "compound", ...masterQuery })}
          >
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
            <a class="button small" href={href(["keys"], { state: "pending", ...masterQuery })}>
              Review
            </a>
          }
        >
          {plural(pending, "minion key")} {pending === 1 ? "is" : "are"} waiting to be accepted.
        </Notice>
      )}
      <Warnings of={minions} />
      {!minions.error && !counts.data && <Failure error={counts.error} retry={counts.reload} />}
      {(counts.data ?? !counts.error) && (
        <div class="facets">
          <Facet
            title="Presence"
            name="presence"
            counts={counts.data?.presence}
            states={PRESENCES}
          />
          <Facet
            title="Minion key"
            name="key_state"
            counts={counts.data?.key_state}
            states={KEY_STATES}
          />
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
          <MasterFilter />
          <span class="muted" aria-live="polite">
            {matches.data !== undefined &&
              !matches.isStale &&
              `Found ${plural(matches.data, "minion")}`}
          </span>
          {isFiltered && (
            <a class="button" href={href(["minions"])}>
              Clear filters
            </a>
          )}
        </div>
        <Table
          label="minions"
          list={minions}
          id={({ id, fingerprint, key_state }) => JSON.stringify([id, fingerprint, key_state])}
          columns={[
            {
              name: "Minion",
              kind: "main",
              cell: ({ id, masters }) => <a href={minionPage(id, masters)}>{id}</a>,
            },
            { name: "Presence", cell: (minion) => <MinionPresence minion={minion} /> },
            ...masterColumn,
            { name: "Minion key", cell: ({ key_state }) => <Status state={key_state} /> },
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
              title={isFiltered ? "No minion matches these filters" : "No minions yet"}
            >
              {search.trim() && <SearchHelp />}
              {!isFiltered &&
                "A minion appears here once it has offered its minion key, if your rules let you see it."}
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
  /** Its values, if they are states. */
  states?: State[];
}

function Facet({ title, name, counts, states }: FacetProps) {
  const asked = usePlace().query.get(name);
  const chosen = states ? oneOf(states, asked) : asked;
  const values = Object.entries(counts ?? {})
    .sort((a, b) => b[1] - a[1])
    .slice(0, MOST_VALUES);
  // A value that still filters stays in view, so that it can be turned off.
  if (counts && chosen && !values.some(([value]) => value === chosen))
    values.unshift([chosen, Object.hasOwn(counts, chosen) ? (counts[chosen] ?? 0) : 0]);
  return (
    <section class="card facet" aria-label={title}>
      <h2>{title}</h2>
      {!counts && <Loading />}
      {counts && !values.length && <p class="muted">None to show</p>}
      <ul>
        {values.map(([value, count]) => (
          <li key={value}>
            <button
              aria-pressed={chosen === value}
              onClick={() => setQuery({ [name]: chosen === value ? null : value })}
            >
              {states ? <Status state={value as State} /> : <span class="name">{value}</span>}
              <b>{number(count)}</b>
            </button>
          </li>
        ))}
      </ul>
    </section>
  );
}
