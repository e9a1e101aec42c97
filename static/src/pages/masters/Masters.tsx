import { useState } from "preact/hooks";
import { api } from "../../api/client";
import { usePages } from "../../api/queries";
import { checkSession, useUser } from "../../api/session";
import type { Master } from "../../api/types";
import { news } from "../../lib/news";
import { href } from "../../lib/router";
import { number } from "../../lib/text";
import { Confirm } from "../../ui/Dialog";
import { Page } from "../../ui/Page";
import { Status } from "../../ui/Status";
import { Table } from "../../ui/Table";
import { Time } from "../../ui/Time";

export function Masters() {
  const user = useUser();
  const masters = usePages(
    "masters",
    async (_, signal) => ({ ...(await api.get("/masters", { signal })), next_cursor: null }),
    5000,
  );
  const [leaving, setLeaving] = useState<string>();
  const forget = async (name: string) => {
    await api.delete("/masters/{name}", { path: { name } }).finally(masters.reload);
    news.set(`The master ${name} was forgotten.`);
    checkSession();
  };
  return (
    <Page title="Masters">
      <div class="card">
        <Table
          label="masters"
          list={masters}
          id={({ name }) => name}
          columns={[
            {
              name: "Master",
              kind: "main",
              cell: ({ name }) => <a href={href(["minions"], { masters: name })}>{name}</a>,
            },
            {
              name: "State",
              cell: ({ reachable }) => (
                <Status state={reachable ? "connected" : "disconnected"}>
                  {reachable ? "reachable" : "not reachable"}
                </Status>
              ),
            },
            { name: "Salt", cell: ({ release }) => release },
            {
              name: "Minions",
              cell: ({ minions }) => minions !== null && <b>{number(minions)}</b>,
            },
            { name: "Gateways", cell: (master) => <Gateways master={master} /> },
            { name: "Last heard", cell: ({ last_heard }) => <Time at={last_heard} /> },
            {
              name: "Actions",
              kind: "end",
              cell: ({ name, own, reachable }) =>
                user.full_rights &&
                !own &&
                !reachable && (
                  <button
                    class="button small"
                    aria-label={`Forget ${name}`}
                    onClick={() => setLeaving(name)}
                  >
                    Forget…
                  </button>
                ),
            },
          ]}
          empty={null}
        />
      </div>
      {leaving !== undefined && (
        <Confirm
          title={`Forget the master ${leaving}?`}
          verb="Forget the master"
          isDanger
          action={() => forget(leaving)}
          onClose={() => setLeaving(undefined)}
        >
          <p>
            Its minions leave the lists, and a job on all masters no longer counts it as missing.
            Its jobs stay in the history. If one of its gateways starts again, it comes back.
          </p>
        </Confirm>
      )}
    </Page>
  );
}

function Gateways({ master: { gateways } }: { master: Master }) {
  if (gateways.length === 0) return <span class="muted">none running</span>;
  return (
    <ul>
      {gateways.map(({ id, host, version, connected }) => (
        <li key={id}>
          {host}{" "}
          <span class="muted">
            {version}
            {!connected && ", not connected to its master"}
          </span>
        </li>
      ))}
    </ul>
  );
}
