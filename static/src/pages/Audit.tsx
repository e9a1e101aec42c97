import { useState } from "preact/hooks";
import { api } from "../api/client";
import { usePages } from "../api/queries";
import type { AuditAction, AuditRecord } from "../api/types";
import { href, oneOf, setQuery, usePlace } from "../lib/router";
import { clip } from "../lib/text";
import { argumentsText } from "../ui/CallText";
import { Dialog } from "../ui/Dialog";
import { QueryField, SelectField, Switch } from "../ui/Fields";
import { Empty, Page, Prose } from "../ui/Page";
import { Status } from "../ui/Status";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Value } from "../ui/Value";

const ACTIONS: Record<AuditAction, string> = {
  login: "Log in",
  logout: "Log out",
  call: "Call",
  preview: "Preview",
  cancel: "Cancel a job",
  hook: "Webhook",
  hook_redelivery_allow: "Allow a redelivery",
  request: "Request",
  rollout_start: "Start a rollout",
  rollout_pause: "Pause a rollout",
  rollout_resume: "Resume a rollout",
  rollout_cancel: "Cancel a rollout",
  api_key_create: "Create an API key",
  api_key_revoke: "Revoke an API key",
  session_revoke: "Revoke a login",
  user_revoke: "Revoke a user",
  signing_key_rotate: "Rotate the signing key",
  reload: "Reload",
};
const ACTION_OPTIONS = Object.entries(ACTIONS);
/** A newer gateway on the same database may record actions that this one does not know. */
const labelOf = (action: AuditAction) => ACTIONS[action] ?? action;
const VERDICTS = ["allowed", "refused"] as const;

/** The day's first and last moment in this browser's time zone, if it is a day. */
function dayOf(date: string | null): { since?: string; until?: string } {
  const start = new Date(`${date ?? ""}T00:00`);
  if (!/^[1-8]\d{3}-\d\d-\d\d$/.test(date ?? "") || Number.isNaN(start.getTime())) return {};
  const since = start.toISOString();
  start.setDate(start.getDate() + 1);
  return { since, until: start.toISOString() };
}

export function Audit() {
  const { query } = usePlace();
  const text = (name: string) => query.get(name)?.trim();
  const filter = {
    user: text("user"),
    function: text("function"),
    minion: text("minion"),
    argument: text("argument"),
    api_key: text("api_key"),
    jid: text("jid"),
    action: oneOf(Object.keys(ACTIONS), query.get("action")),
    verdict: oneOf(VERDICTS, query.get("verdict")),
    // The console's own requests would bury all else.
    reads: query.has("reads"),
    ...dayOf(query.get("day")),
  };
  const records = usePages(filter, (cursor, signal) =>
    api.get("/audit", { query: { ...filter, cursor, limit: 50 }, signal }),
  );
  const [opened, setOpened] = useState<AuditRecord>();
  return (
    <Page
      title="Audit"
      actions={
        query.size > 0 && (
          <a class="button" href={href(["audit"])}>
            Clear filters
          </a>
        )
      }
    >
      <div class="filters">
        <QueryField name="day" label="Day" type="date" />
        <QueryField name="user" label="User" />
        <SelectField
          label="Action"
          value={filter.action ?? ""}
          options={[["", "Any"], ...ACTION_OPTIONS]}
          onChange={(action) => setQuery({ action })}
        />
        <SelectField
          label="Verdict"
          value={filter.verdict ?? ""}
          options={[["", "Any"], ...VERDICTS.map((one) => [one, one] as const)]}
          onChange={(verdict) => setQuery({ verdict })}
        />
        <QueryField name="function" label="Function" placeholder="cmd.*" />
        <QueryField name="minion" label="Minion" />
        <QueryField name="argument" label="Part of an argument" />
        <QueryField name="api_key" label="API key id" />
        <QueryField name="jid" label="Jid" />
      </div>
      <div class="card">
        <div class="toolbar">
          <Switch
            label="Show reads"
            hint="Requests and calls that were allowed, and changed nothing."
            isOn={filter.reads}
            onChange={(isOn) => setQuery({ reads: isOn ? "on" : null })}
          />
        </div>
        <Table
          label="audit records"
          list={records}
          id={({ id }) => id}
          columns={[
            {
              name: "Action",
              kind: "main",
              cell: (record) => (
                <button class="link" onClick={() => setOpened(record)}>
                  {labelOf(record.action)}
                </button>
              ),
            },
            { name: "On", cell: subjectOf },
            { name: "Verdict", cell: ({ verdict }) => <Status state={verdict} /> },
            { name: "User", cell: userOf },
            { name: "Address", cell: ({ address }) => address },
            { name: "Time", cell: ({ time }) => <Time at={time} isExact /> },
          ]}
          empty={
            <Empty icon="audit" title="No records to show">
              {query.size > 0 &&
                "The User and Minion filters need a whole name. The Function filter also takes a glob, such as cmd.*."}
            </Empty>
          }
        />
      </div>
      {opened && <Details record={opened} onClose={() => setOpened(undefined)} />}
    </Page>
  );
}

function userOf({ user, api_key, api_key_name }: AuditRecord) {
  if (!user) return null;
  return (
    <>
      {clip(user, 40)}
      {api_key && (
        <p class="hint">
          with the API key{" "}
          <a href={href(["audit"], { api_key })}>{clip(api_key_name ?? api_key, 40)}</a>
        </p>
      )}
    </>
  );
}

function subjectOf({ function: name, args, kwargs, target, subject, reason }: AuditRecord) {
  const call = name && `${name} ${argumentsText({ args: args ?? [], kwargs: kwargs ?? {} }, 60)}`;
  const what = call ?? subject;
  if (!what && !reason) return null;
  return (
    <>
      {what && <code>{clip(what, 120)}</code>}
      {target && <span class="muted"> on {clip(target, 60)}</span>}
      {reason && (
        <p class="hint">
          <Prose text={clip(reason, 200)} />
        </p>
      )}
    </>
  );
}

function Details({ record, onClose }: { record: AuditRecord; onClose: () => void }) {
  const known = Object.fromEntries(Object.entries(record).filter(([, value]) => value !== null));
  return (
    <Dialog title={labelOf(record.action)} isWide onClose={onClose}>
      <div class="card-body stack">
        <Value value={known} name={record.id} />
        {record.jid && <a href={href(["jobs", record.jid])}>Open the job</a>}
      </div>
    </Dialog>
  );
}
